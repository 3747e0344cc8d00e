find_program(WEFT_GOLDEN_PYTHON python3 REQUIRED)
add_test(NAME golden COMMAND ${WEFT_GOLDEN_PYTHON} -m unittest -v golden_test
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(golden PROPERTIES TIMEOUT 300 LABELS cli
                     ENVIRONMENT "${WEFT_CLI_ENVIRONMENT};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli")
