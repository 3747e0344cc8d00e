weft_unit_test(kernels weft_check weft_cpu)
