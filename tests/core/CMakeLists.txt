weft_unit_test(core)
