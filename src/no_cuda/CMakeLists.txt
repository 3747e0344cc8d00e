weft_folder(cuda PUBLIC weft_job)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/cuda ${PROJECT_BINARY_DIR}/include/cuda/cuda SYMBOLIC)
