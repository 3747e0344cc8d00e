weft_folder(model PUBLIC weft_parallel PRIVATE weft_io)
