weft_unit_test(options weft_options)
