# cuBLASLt and NCCL are loaded when they are first needed: see shared_library.hpp.
weft_folder(cuda PUBLIC weft_core PRIVATE CUDA::cudart ${CMAKE_DL_LIBS})
target_include_directories(weft_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
weft_cuda_code(weft_cuda ${WEFT_CUDA_TARGETS})
