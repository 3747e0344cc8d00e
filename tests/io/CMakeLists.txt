# The tests also read checkpoints as any other HDF5 program would.
find_package(HDF5 1.10 REQUIRED COMPONENTS C)
weft_unit_test(io weft_io HDF5::HDF5)

# It needs 2 GiB of memory and of disk, so it stays out of io_test's plain run and of the sanitizers' labels.
add_test(NAME checkpoint_above_2_gib
         COMMAND io_test --gtest_also_run_disabled_tests --gtest_filter=*.DISABLED_tensor_above_2_gib)
set_tests_properties(checkpoint_above_2_gib PROPERTIES TIMEOUT 300 LABELS large FAIL_REGULAR_EXPRESSION "Running 0 tests")

# tests/cli/survival_test.py loads this into the program.
add_library(weft_faults MODULE faults/faults.cpp)
target_link_libraries(weft_faults PRIVATE ${CMAKE_DL_LIBS})
set(WEFT_CLI_ENVIRONMENT ${WEFT_CLI_ENVIRONMENT} WEFT_FAULTS=$<TARGET_FILE:weft_faults> PARENT_SCOPE)
