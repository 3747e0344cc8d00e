weft_unit_test(hf weft_hf)
