weft_folder(run PUBLIC weft_plan weft_data)
