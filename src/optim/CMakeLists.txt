weft_folder(optim PUBLIC weft_parallel)
