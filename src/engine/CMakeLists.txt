weft_folder(engine PUBLIC weft_model weft_optim weft_job weft_io)
