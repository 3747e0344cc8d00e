weft_test_program(cuda_kernels GTest::gtest_main weft_check weft_cuda CUDA::cudart)
