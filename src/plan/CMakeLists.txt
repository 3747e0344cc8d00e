weft_folder(plan PUBLIC weft_options PRIVATE weft_data)
