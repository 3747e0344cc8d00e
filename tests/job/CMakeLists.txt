weft_unit_test(job weft_job)
