weft_unit_test(hf weft_options)
target_compile_definitions(hf_test PRIVATE WEFT_EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
