add_test(NAME manual_links COMMAND ${WEFT_TEST_PYTHON} ${PROJECT_SOURCE_DIR}/scripts/check_links.py)
add_test(NAME manual_reference COMMAND ${WEFT_TEST_PYTHON} ${PROJECT_SOURCE_DIR}/scripts/update_reference.py
         --check --program $<TARGET_FILE:weft>)
foreach(module examples first_run names)
  add_test(NAME manual_${module} COMMAND ${WEFT_TEST_PYTHON} -m unittest -v ${module}_test
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()

get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES TIMEOUT 300 LABELS manual
                     ENVIRONMENT "${WEFT_CLI_ENVIRONMENT};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli")
