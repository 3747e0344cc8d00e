find_package(Boost 1.74 REQUIRED CONFIG)
weft_folder(data PUBLIC weft_model weft_text weft_job PRIVATE Boost::headers)
