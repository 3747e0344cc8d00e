weft_folder(hf PUBLIC weft_model weft_text)
