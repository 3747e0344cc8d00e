weft_folder(cuda PUBLIC weft_core)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/cuda ${PROJECT_BINARY_DIR}/include/cuda/cuda SYMBOLIC)
