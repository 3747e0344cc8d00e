weft_unit_test(model weft_engine weft_hf weft_data weft_cpu)
