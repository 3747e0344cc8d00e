// Stock CUTLASS tensor-core GEMMs must give zero error on small integers. This is the evidence that
// the simulator's fragment layouts are NVIDIA's, and not a misreading shared with weft's kernels.
#include <cutlass/gemm/device/gemm.h>

#include <cstdio>
#include <random>
#include <vector>

#include "device_array.cuh"

namespace {

using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

// Ragged against the 128 x 128 x 32 tiles.
constexpr int m = 200;
constexpr int n = 136;
constexpr int k = 168;

template <class T>
struct Matrix {
  static std::vector<T> small_integers(int count, std::mt19937& random) {
    std::vector<T> values(count);
    for (T& value : values) value = T(static_cast<float>(random() % 9) - 4);
    return values;
  }
  Matrix(int count, std::mt19937& random) : host(small_integers(count, random)), device(host) {}

  std::vector<T> host;
  DeviceArray<T> device;
};

template <class T, class LayoutA, class LayoutB>
bool is_exact(const char* name) {
  using cutlass::gemm::GemmShape;
  using Gemm =
      cutlass::gemm::device::Gemm<T, LayoutA, T, LayoutB, float, RowMajor, float,
                                  cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
                                  GemmShape<128, 128, 32>, GemmShape<64, 64, 32>, GemmShape<16, 8, 16>>;
  std::mt19937 random(1);
  const Matrix<T> a(m * k, random);
  const Matrix<T> b(k * n, random);
  const Matrix<float> c(m * n, random);
  const auto layout_a = LayoutA::packed({m, k});
  const auto layout_b = LayoutB::packed({k, n});
  const auto status = Gemm()({{m, n, k},
                              {a.device.data(), layout_a},
                              {b.device.data(), layout_b},
                              {c.device.data(), n},
                              {c.device.data(), n},
                              {2, 1}});
  const std::vector<float> result = c.device.to_host();

  int wrong = 0;
  for (int i = 0; i < m; ++i) {
    for (int j = 0; j < n; ++j) {
      float sum = 0;
      for (int l = 0; l < k; ++l) sum += float(a.host[layout_a({i, l})]) * float(b.host[layout_b({l, j})]);
      wrong += result[i * n + j] == 2 * sum + c.host[i * n + j] ? 0 : 1;
    }
  }
  std::printf("%s: %d of %d elements wrong\n", name, wrong, m * n);
  return status == cutlass::Status::kSuccess && wrong == 0;
}

}  // namespace

int main() {
  const bool plain = is_exact<cutlass::bfloat16_t, RowMajor, ColumnMajor>("bf16, ldmatrix");
  const bool transposed = is_exact<cutlass::half_t, ColumnMajor, RowMajor>("fp16, ldmatrix.trans");
  return plain && transposed ? 0 : 1;
}
