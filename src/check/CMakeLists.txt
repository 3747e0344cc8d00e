weft_folder(check PUBLIC weft_core)
