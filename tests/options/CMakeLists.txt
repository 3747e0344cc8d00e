weft_unit_test(options weft_options)
target_compile_definitions(options_test PRIVATE WEFT_EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
