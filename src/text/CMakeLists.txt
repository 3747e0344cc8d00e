weft_find_c_library(PCRE2 pcre2.h pcre2-8)
weft_find_c_library(UTF8PROC utf8proc.h utf8proc)
weft_folder(text PUBLIC weft_io PRIVATE weft::PCRE2 weft::UTF8PROC)
