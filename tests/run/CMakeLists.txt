weft_unit_test(run weft_run)
