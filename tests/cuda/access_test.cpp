// Launches the attention and linear kernels at aligned shapes. simulated_test.py judges the simulator's
// profile of them.
#include <gtest/gtest.h>

#include <vector>

#include "cuda/gpu.hpp"

namespace weft {
namespace {

class AlignedShapes : public testing::TestWithParam<DType> {
 protected:
  Tensor zeros(DType dtype, int64_t rows, int64_t cols) {
    Tensor x = gpu->allocate(dtype, rows, cols);
    gpu->zero(x);
    return x;
  }

  Matmul product(int64_t m, int64_t n, int64_t k, bool transpose_a, bool transpose_b) {
    const DType dtype = GetParam();
    return {.a = transpose_a ? zeros(dtype, k, m) : zeros(dtype, m, k),
            .b = transpose_b ? zeros(dtype, n, k) : zeros(dtype, k, n),
            .c = zeros(transpose_a ? DType::fp32 : dtype, m, n),
            .transpose_a = transpose_a,
            .transpose_b = transpose_b};
  }

  // Row i is (0, i + shift): with a shift of 1 a causal mask, and with 0 the places of one sample.
  Tensor counting_pairs(int rows, int shift) {
    std::vector<int32_t> pairs;
    for (int row = 0; row < rows; ++row) pairs.insert(pairs.end(), {0, row + shift});
    Tensor x = gpu->allocate(DType::i32, rows, 2);
    gpu->upload(pairs.data(), x);
    gpu->synchronize();
    return x;
  }

  // Two query heads share a key/value head, and all are columns of one matrix, as in a model.
  void attend(int tokens, int head_dim, float dropout_rate, float soft_cap = 0) {
    const DType dtype = GetParam();
    const int64_t d = head_dim;
    const Tensor qkv = zeros(dtype, tokens, 4 * d), dqkv = zeros(dtype, tokens, 4 * d);
    const Tensor out = zeros(dtype, tokens, 2 * d), places = counting_pairs(tokens, 0);
    const Tensor lse = zeros(DType::fp32, tokens, 2), delta = zeros(DType::fp32, tokens, 2);
    const Range q{0, 2 * d}, k{2 * d, 3 * d}, v{3 * d, 4 * d};
    AttentionInputs in{.q = qkv.slice_cols(q),
                       .k = qkv.slice_cols(k),
                       .v = qkv.slice_cols(v),
                       .visible = counting_pairs(tokens, 1),
                       .head_dim = head_dim,
                       .group = 2,
                       .query_places = places,
                       .key_places = places,
                       .soft_cap = soft_cap};
    in.dropout.rate = dropout_rate;
    gpu->attention({in, out, lse});
    gpu->attention_delta({out, out, delta});
    gpu->attention_backward(
        {in, out, lse, delta, dqkv.slice_cols(q), dqkv.slice_cols(k), dqkv.slice_cols(v)});
    gpu->synchronize();
  }

  std::unique_ptr<Gpu> gpu = make_gpu({.gemm = Gemm::weft, .pools_memory = false});
};

TEST_P(AlignedShapes, linear) {
  for (const bool transpose_a : {false, true}) {
    for (const bool transpose_b : {false, true}) {
      const Matmul call = product(128, 128, 192, transpose_a, transpose_b);
      gpu->matmul(call);
      if (!transpose_a || !transpose_b)
        gpu->matmul_group({call, gpu->indices({0, static_cast<int32_t>(call.a.rows)}, 2)});
    }
  }
  gpu->matmul(product(128, 128, 1024, true, false));  // Deep enough to be split and joined.
  gpu->synchronize();
}

TEST_P(AlignedShapes, attention) {
  // In both, some blocks sweep several tiles, with and without a mask.
  const int tokens = GetParam() == DType::fp32 ? 64 : 256;
  for (const int head_dim : {64, 128, 256}) {
    attend(head_dim == 256 ? tokens / 2 : tokens, head_dim, 0);
    attend(tokens / 2, head_dim, 0.1F);
  }
  attend(tokens, 128, 0, 50);
}

INSTANTIATE_TEST_SUITE_P(Gpu, AlignedShapes, testing::Values(DType::fp32, DType::bf16, DType::fp16));

}  // namespace
}  // namespace weft
