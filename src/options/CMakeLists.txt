find_package(tomlplusplus 3 REQUIRED)
weft_folder(options PUBLIC weft_engine weft_hf PRIVATE tomlplusplus::tomlplusplus)
