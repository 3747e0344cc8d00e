weft_unit_test(text weft_text)
