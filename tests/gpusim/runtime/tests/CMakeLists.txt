# Tests of the stand-in libraries. The program links them in place of NVIDIA's.
add_library(gpusim_runtime_kernels OBJECT kernels.cu)
weft_cuda_code(gpusim_runtime_kernels sm_80)

weft_test_program(gpusim_runtime GTest::gtest_main fmt::fmt gpusim_runtime_kernels gpusim_cudart
                  gpusim_cublaslt gpusim_nccl)
set_target_properties(gpusim_runtime_test PROPERTIES CUDA_RUNTIME_LIBRARY None)
target_include_directories(gpusim_runtime_test PRIVATE ..)
target_include_directories(gpusim_runtime_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})

add_test(NAME gpusim_runtime COMMAND ${PROJECT_SOURCE_DIR}/scripts/gpusim $<TARGET_FILE:gpusim_runtime_test>)
set_tests_properties(gpusim_runtime PROPERTIES TIMEOUT 120 LABELS gpusim
                     ENVIRONMENT WEFT_BUILD_DIR=${PROJECT_BINARY_DIR})
