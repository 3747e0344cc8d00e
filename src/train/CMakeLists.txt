find_package(tomlplusplus 3 REQUIRED)
weft_folder(train PUBLIC weft_model weft_io PRIVATE tomlplusplus::tomlplusplus)
