weft_folder(job PUBLIC weft_core)
