weft_unit_test(engine weft_engine weft_hf weft_cpu)
