find_package(GTest REQUIRED)
find_package(MPI REQUIRED COMPONENTS CXX)

# Followed by the number of ranks. The settings suit one machine with fewer cores than ranks.
set(WEFT_MPIEXEC ${MPIEXEC_EXECUTABLE} --bind-to none -n)
execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE launcher_version ERROR_QUIET)
if(launcher_version MATCHES "Open MPI|OpenRTE")  # MPICH's launcher needs no such leave, and refuses the flag.
  list(INSERT WEFT_MPIEXEC 1 --oversubscribe)
endif()
set(WEFT_MPI_ENVIRONMENT OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1
    OMPI_MCA_btl=self,vader OMPI_MCA_mpi_yield_when_idle=1)

# What tests/cli/harness.py needs.
list(JOIN WEFT_MPIEXEC " " launcher)
set(WEFT_CLI_ENVIRONMENT ${WEFT_MPI_ENVIRONMENT} "WEFT_MPIEXEC=${launcher}" WEFT_PROGRAM=$<TARGET_FILE:weft>
    PYTHONDONTWRITEBYTECODE=1)
set(WEFT_GPUSIM env WEFT_BUILD_DIR=${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/scripts/gpusim)

add_subdirectory(support)

# weft_test_program(NAME libs...): the program NAME_test, from the sources in the current folder.
function(weft_test_program name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE weft_support ${ARGN})
  # Parsing GoogleTest is most of the cost of a test file, and tests need no optimiser.
  target_compile_options(${name}_test PRIVATE -O0)
endfunction()

# weft_unit_test(NAME libs...): a one-process test program and its CTest entry.
function(weft_unit_test name)
  weft_test_program(${name} GTest::gtest_main ${ARGN})
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 LABELS unit)
endfunction()

# A folder for each folder of the product, and then the tests that cross them.
foreach(folder base core job io cpu mpi text parallel model hf data optim engine options plan run tools fuzz ranks cli manual golden slurm sweep)
  add_subdirectory(${folder})
endforeach()
if(WEFT_HAS_CUDA)
  add_subdirectory(gpusim)
  add_subdirectory(cuda)
endif()
