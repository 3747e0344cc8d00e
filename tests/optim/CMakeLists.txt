weft_unit_test(optim weft_optim weft_cpu)
