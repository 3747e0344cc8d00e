# The system's Python often has h5py when the first one on the PATH does not.
function(weft_has_h5py result candidate)
  execute_process(COMMAND ${candidate} -c "import h5py" RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(NOT status EQUAL 0)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_program(WEFT_TEST_PYTHON python3 VALIDATOR weft_has_h5py)
if(NOT WEFT_TEST_PYTHON)
  message(STATUS "No python3 has h5py, so the tests that read checkpoints with it will be skipped")
  find_program(WEFT_TEST_PYTHON python3 REQUIRED)
endif()

# The tests write their tables with pyarrow: that of scripts/install-deps, or else the system's.
set(arrow_python ${PROJECT_SOURCE_DIR}/build/arrow-venv/bin/python)
if(NOT EXISTS ${arrow_python})
  set(arrow_python ${WEFT_TEST_PYTHON})
endif()
list(APPEND WEFT_CLI_ENVIRONMENT WEFT_ARROW_PYTHON=${arrow_python})

file(GLOB files CONFIGURE_DEPENDS *_test.py)
foreach(file IN LISTS files)
  get_filename_component(module ${file} NAME_WE)
  string(REGEX REPLACE "(.*)_test" "cli_\\1" name ${module})
  add_test(NAME ${name} COMMAND ${WEFT_TEST_PYTHON} -m unittest -v ${module}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 LABELS cli ENVIRONMENT "${WEFT_CLI_ENVIRONMENT}")
endforeach()

# They measure or limit memory, which the address sanitizer multiplies.
set_tests_properties(cli_plan_memory cli_large_run PROPERTIES DISABLED ${WEFT_SANITIZE})
