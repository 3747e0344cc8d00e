weft_unit_test(tools weft_tools weft_cpu)
