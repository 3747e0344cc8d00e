weft_unit_test(text weft_io)
