weft_unit_test(base weft_base)
