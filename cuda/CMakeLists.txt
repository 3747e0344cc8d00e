# cuBLASLt and NCCL are loaded when they are first needed: see shared_library.hpp.
weft_folder(cuda PUBLIC weft_job PRIVATE CUDA::cudart ${CMAKE_DL_LIBS})
target_include_directories(weft_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
weft_cuda_code(weft_cuda ${WEFT_CUDA_TARGETS})

# A spilled register is slow and otherwise silent. Only developers' builds fail on it, since another release of
# the compiler may allocate differently.
target_compile_options(weft_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-warn-spills;$<$<BOOL:${WEFT_WERROR}>:-Xptxas=-Werror>>")
