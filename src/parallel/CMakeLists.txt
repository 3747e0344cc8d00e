weft_folder(parallel PUBLIC weft_core)
