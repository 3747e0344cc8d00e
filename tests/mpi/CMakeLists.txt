weft_unit_test(mpi weft_mpi PkgConfig::hwloc)

# tests/cli/exact_test.py loads this into the program.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
add_library(weft_bit_flip MODULE bit_flip/bit_flip.cpp)
target_link_libraries(weft_bit_flip PRIVATE MPI::MPI_CXX)
set(WEFT_CLI_ENVIRONMENT ${WEFT_CLI_ENVIRONMENT} WEFT_BIT_FLIP=$<TARGET_FILE:weft_bit_flip> PARENT_SCOPE)
