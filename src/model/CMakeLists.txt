weft_folder(model PUBLIC weft_parallel)
