weft_unit_test(plan weft_run weft_cpu)
