weft_unit_test(parallel weft_options weft_plan)
