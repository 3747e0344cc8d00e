weft_unit_test(train weft_train weft_cpu)
