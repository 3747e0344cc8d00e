weft_unit_test(cpu weft_check weft_cpu)
