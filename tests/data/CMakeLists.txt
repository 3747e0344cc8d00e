weft_unit_test(data weft_data)
