// The stand-in cuBLASLt: a product worked by hand, in every type and transposition, and its refusals.
#include <cublasLt.h>
#include <gtest/gtest.h>

#include <cstring>

#include "cudart/numbers.hpp"
#include "harness.hpp"

namespace weft::gpusim {
namespace {

// Padded to the size of fp32, so that one kind of buffer serves all types.
Floats encode(const Floats& values, cudaDataType type) {
  Floats packed(values.size());
  with_float_type(type, [&]<class Element>(Element) {
    for (size_t i = 0; i < values.size(); ++i)
      store(reinterpret_cast<std::byte*>(packed.data()), i, Element(values[i]));
  });
  return packed;
}

cublasLtMatrixLayout_t layout(cudaDataType type, uint64_t rows, uint64_t columns, int64_t leading) {
  cublasLtMatrixLayout_t created = nullptr;
  cublasLtMatrixLayoutCreate(&created, type, rows, columns, leading);
  return created;
}

struct Options {
  cudaDataType input = CUDA_R_32F;
  cudaDataType output = CUDA_R_32F;
  bool transposes = false;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_BIAS;
  uint32_t alignment_of_a = 256;
};

// 2 [1 2 3; 4 5 6] [1 0; -1 2; 0 3] + 3 [1 2; 3 4] + [10; 20] = [11 42; 27 88]
void multiply(const Options& options) {
  const auto [input, output, transposes, compute, epilogue, alignment_of_a] = options;
  const float* a = upload(encode(transposes ? Floats{1, 2, 3, 4, 5, 6} : Floats{1, 4, 2, 5, 3, 6}, input));
  const float* b = upload(encode(transposes ? Floats{1, 0, -1, 2, 0, 3} : Floats{1, -1, 0, 0, 2, 3}, input));
  const float* c = upload(encode({1, 3, 2, 4}, output));
  const float* bias = upload(encode({10, 20}, output));
  float* d = upload(encode({-1, -1, -1, -1, -1}, output));
  auto* const a_layout = transposes ? layout(input, 3, 2, 3) : layout(input, 2, 3, 2);
  auto* const b_layout = transposes ? layout(input, 2, 3, 2) : layout(input, 3, 2, 3);
  auto* const c_layout = layout(output, 2, 2, 2);
  auto* const d_layout = layout(output, 2, 2, 3);

  cublasLtHandle_t handle = nullptr;
  cublasLtCreate(&handle);
  cublasLtMatmulDesc_t description = nullptr;
  cublasLtMatmulDescCreate(&description, compute, CUDA_R_32F);
  const cublasOperation_t operation = transposes ? CUBLAS_OP_T : CUBLAS_OP_N;
  cublasLtMatmulDescSetAttribute(description, CUBLASLT_MATMUL_DESC_TRANSA, &operation, sizeof operation);
  cublasLtMatmulDescSetAttribute(description, CUBLASLT_MATMUL_DESC_TRANSB, &operation, sizeof operation);
  cublasLtMatmulDescSetAttribute(description, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue);
  cublasLtMatmulDescSetAttribute(description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof(const void*));
  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtMatmulPreferenceCreate(&preference);
  cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                       &alignment_of_a, sizeof alignment_of_a);
  cublasLtMatmulHeuristicResult_t choice;
  int choices = 0;
  cublasLtMatmulAlgoGetHeuristic(handle, description, a_layout, b_layout, c_layout, d_layout, preference, 1,
                                 &choice, &choices);
  REQUIRE(choices == 1);
  const float alpha = 2;
  const float beta = 3;
  cublasLtMatmul(handle, description, &alpha, a, a_layout, b, b_layout, &beta, c, c_layout, d, d_layout,
                 &choice.algo, nullptr, 0, nullptr);
  REQUIRE(download(d, 5) == encode({11, 27, -1, 42, 88}, output));
}

TEST(CublasLt, multiplies_in_every_type_and_transposition) {
  expect_success([] {
    for (const cudaDataType input : {CUDA_R_32F, CUDA_R_16BF, CUDA_R_16F})
      for (const cudaDataType output : {input, CUDA_R_32F})
        for (const bool transposes : {false, true}) multiply({input, output, transposes});
  });
}

TEST(CublasLt, refuses_what_it_cannot_honour) {
  expect_fault([] { multiply({.compute = CUBLAS_COMPUTE_32F_FAST_TF32}); }, "TF32");
  expect_fault([] { multiply({.epilogue = CUBLASLT_EPILOGUE_RELU}); }, "not simulated");
  expect_fault([] { multiply({.input = CUDA_R_16F, .output = CUDA_R_16BF}); }, "that type or fp32");
  expect_fault([] { multiply({.alignment_of_a = 512}); }, "misaligned: A");
}

}  // namespace
}  // namespace weft::gpusim
