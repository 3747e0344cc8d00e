weft_test_program(cuda_kernels GTest::gtest_main weft_check weft_cuda CUDA::cudart)

set(environment ${WEFT_CLI_ENVIRONMENT} PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli
    WEFT_KERNELS_TEST=$<TARGET_FILE:cuda_kernels_test> WEFT_RANKS_TEST=$<TARGET_FILE:ranks_test>)

# simulated_tests(FILE suites...): the test FILE_SUITE for each class of FILE_test.py.
function(simulated_tests file)
  foreach(suite ${ARGN})
    add_test(NAME ${file}_${suite} COMMAND ${WEFT_GPUSIM} ${WEFT_TEST_PYTHON} -m unittest -v ${file}_test.${suite}
             WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    set_tests_properties(${file}_${suite} PROPERTIES TIMEOUT 900 LABELS cuda ENVIRONMENT "${environment}")
  endforeach()
endfunction()

simulated_tests(simulated Kernels Accesses Transports Training Experts DeviceChoice)
simulated_tests(nccl Order Hangs Memory)
simulated_tests(hopper Kernels Training Fp8 SelfTest)
simulated_tests(kernel_times Table)

add_test(NAME simulated_sweep_exact
         COMMAND ${WEFT_GPUSIM} ${PROJECT_SOURCE_DIR}/scripts/sweep --seed 1 --draws 12 --exact --device cuda
                 --driver $<TARGET_FILE:sweep_driver> --mpiexec ${launcher})
set_tests_properties(simulated_sweep_exact PROPERTIES TIMEOUT 900 LABELS cuda)
