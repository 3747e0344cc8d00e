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

#if CUBLAS_VERSION >= 120900
struct Fp8Options {
  cudaDataType a = CUDA_R_8F_E4M3, b = CUDA_R_8F_E4M3;
  uint64_t m = 8, k = 16;
  cublasOperation_t transpose_a = CUBLAS_OP_T;
  int32_t mode_of_b = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
  int scales_shift = 0;
  int8_t fast = 0;
};

// All of a and b is 1.125, but that the first term of each sum is 448·448. The scales are 2 and 1/4. Returns
// the status, and the first element.
std::pair<cublasStatus_t, float> multiply_fp8(const Fp8Options& options) {
  constexpr int64_t kLeading = 64;
  std::vector<uint8_t> codes(options.m * kLeading, 0x39);
  for (size_t at = 0; at < codes.size(); at += kLeading) codes[at] = 0x7e;
  Floats packed(codes.size() / sizeof(float));
  std::memcpy(packed.data(), codes.data(), codes.size());
  const float* operand = upload(packed);
  const float *of_a = upload(Floats(16, 2)) + options.scales_shift, *of_b = upload(Floats(1, 0.25));
  float* d = upload(Floats(16));

  cublasLtHandle_t handle = nullptr;
  cublasLtCreate(&handle);
  cublasLtMatmulDesc_t description = nullptr;
  cublasLtMatmulDescCreate(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto set = [&]<class Value>(cublasLtMatmulDescAttributes_t attribute, Value value) {
    cublasLtMatmulDescSetAttribute(description, attribute, static_cast<const void*>(&value), sizeof(Value));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, options.transpose_a);
  set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F});
  set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, options.mode_of_b);
  set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, of_a);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, of_b);
  set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, options.fast);
  auto* const a = options.transpose_a == CUBLAS_OP_T ? layout(options.a, options.k, options.m, kLeading)
                                                     : layout(options.a, options.m, options.k, 16);
  auto* const result = layout(CUDA_R_32F, options.m, 1, 16);
  const float one = 1, zero = 0;
  const cublasStatus_t status = cublasLtMatmul(handle, description, &one, operand, a, operand,
                                               layout(options.b, options.k, 1, kLeading), &zero, d, result, d,
                                               result, nullptr, nullptr, 0, nullptr);
  return {status, download(d, 1)[0]};
}

TEST(CublasLt, scales_the_rows_of_fp8_and_keeps_all_of_a_sum_unless_asked_to_be_fast) {
  expect_success([] {
    set_variable("WEFT_GPUSIM_ARCH", "90");
    REQUIRE(multiply_fp8({.k = 32}).second == (448 * 448 + 31 * 1.125F * 1.125F) / 2);
    REQUIRE(multiply_fp8({.k = 32, .fast = 1}).second == (448 * 448 + 32) / 2.0F);
  });
}

TEST(CublasLt, refuses_in_fp8_what_a_card_refused) {
  expect_success([] {
    set_variable("WEFT_GPUSIM_ARCH", "90");
    for (const Fp8Options& options : {Fp8Options{.transpose_a = CUBLAS_OP_N},
                                      {.a = CUDA_R_8F_E5M2, .b = CUDA_R_8F_E5M2},
                                      {.m = 12},
                                      {.k = 24},
                                      {.scales_shift = 1}})
      REQUIRE(multiply_fp8(options).first == CUBLAS_STATUS_NOT_SUPPORTED);
    REQUIRE(multiply_fp8({.mode_of_b = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F}).first ==
            CUBLAS_STATUS_INVALID_VALUE);
  });
  expect_success([] {
    set_variable("WEFT_GPUSIM_ARCH", "89");
    REQUIRE(multiply_fp8({}).first == CUBLAS_STATUS_NOT_SUPPORTED);
  });
}
#endif

}  // namespace
}  // namespace weft::gpusim
