find_package(nlohmann_json 3.10 REQUIRED)
weft_find_c_library(XXHASH xxhash.h xxhash)
weft_folder(base PUBLIC fmt::fmt Threads::Threads PRIVATE nlohmann_json::nlohmann_json weft::XXHASH)
