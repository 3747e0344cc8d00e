# The tests also read checkpoints as any other HDF5 program would.
find_package(HDF5 1.10 REQUIRED COMPONENTS C)
weft_unit_test(io weft_io weft_job HDF5::HDF5)

# tests/cli/survival_test.py loads this into the program.
add_library(weft_faults MODULE faults/faults.cpp)
target_link_libraries(weft_faults PRIVATE ${CMAKE_DL_LIBS})
set(WEFT_CLI_ENVIRONMENT ${WEFT_CLI_ENVIRONMENT} WEFT_FAULTS=$<TARGET_FILE:weft_faults> PARENT_SCOPE)
