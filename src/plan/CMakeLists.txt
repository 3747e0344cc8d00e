weft_folder(plan PUBLIC weft_options)
