weft_folder(data PUBLIC weft_model weft_text weft_job)
