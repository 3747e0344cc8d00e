// What nvcc really emits, checked against the host: maths functions with their slow paths, calls,
// indexed parameters and tables, divergence, warp operations and tensor-core products.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <limits>
#include <random>

#include "device_array.cuh"

namespace {

constexpr int threads = 80;  // the last warp is half empty
int failures = 0;

void expect(bool holds, const char* what, int index) {
  if (!holds && ++failures <= 20) std::printf("%s: result %d is wrong\n", what, index);
}

constexpr int maths_results = 14;

template <class T>
__host__ __device__ void maths(T x, T* out) {
  const T small = std::fmod(x, T{9});
  const T results[maths_results] = {std::sin(x),
                                    std::cos(x),
                                    std::exp(small),
                                    std::log(std::abs(x)),
                                    std::erf(small),
                                    std::tanh(small),
                                    std::sqrt(std::abs(x)),
                                    1 / x,
                                    std::pow(std::abs(x), T{0.3}),
                                    std::log1p(small * small),
                                    std::floor(x),
                                    std::round(x),
                                    std::exp2(small),
                                    std::erfc(small)};
  for (int i = 0; i < maths_results; ++i) out[i] = results[i];
}

template <class T>
__global__ void maths_kernel(const T* in, T* out) {
  maths(in[threadIdx.x], out + threadIdx.x * maths_results);
}

template <class T>
void maths_functions_match_the_host() {
  std::vector<T> inputs(threads);
  // Up to 10^19, far into the slow range reduction of sin and cos.
  for (int i = 0; i < threads; ++i) inputs[i] = std::pow(T{-1.93}, i - 12);
  const DeviceArray<T> in(inputs);
  const DeviceArray<T> out(threads * maths_results);
  maths_kernel<<<1, threads>>>(in.data(), out.data());
  const std::vector<T> results = out.to_host();
  for (int i = 0; i < threads * maths_results; ++i) {
    T expected[maths_results];
    maths(inputs[i / maths_results], expected);
    // CUDA documents errors of up to 5 units in the last place, and the host has a few of its own.
    const T tolerance = 8 * std::numeric_limits<T>::epsilon() * std::abs(expected[i % maths_results]);
    expect(std::abs(results[i] - expected[i % maths_results]) <= tolerance, "maths", i);
  }
}

struct Table {
  std::int8_t small;
  std::int64_t values[7];
};

__constant__ int primes[] = {2, 3, 5, 7, 11};
constexpr int host_primes[] = {2, 3, 5, 7, 11};

__host__ __device__ __noinline__ Table scrambled(Table table, int rounds) {
  for (int i = 0; i < rounds; ++i) table.values[i % 7] = table.values[(i + 3) % 7] / (i + 2) + table.small;
  return table;
}

__host__ __device__ std::int64_t branch_about(const Table& table, const int* factors, int t) {
  std::int64_t x = table.values[t % 7];
  for (int i = 0; i < t % 11; ++i) {
    switch ((t + i) % 6) {
      case 0:
        x = x % 1000003 * factors[i % 5];
        break;
      case 1:
        x ^= scrambled(table, t % 9).values[i % 7];
        break;
      case 2:
        x += static_cast<std::int16_t>(x) >> 3;
        break;
      case 3:
        x = static_cast<std::int64_t>(static_cast<__int128>(x) * table.values[0] >> 60);
        break;
      case 4:
        if (x % 3 == 0) return x;
        break;
      default:
        x -= static_cast<std::uint8_t>(x);
    }
  }
  return x;
}

__global__ void branch_kernel(Table table, std::int64_t* out) {
  const int t = ((blockIdx.y * gridDim.x + blockIdx.x) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[t] = branch_about(table, primes, t);
}

void diverged_lanes_match_the_host() {
  const Table table{-7, {123456789012345, -987654321098, 5, -1, 1LL << 40, 77777777, -31337}};
  const DeviceArray<std::int64_t> out(6 * threads);
  branch_kernel<<<dim3(2, 3), dim3(threads / 4, 4)>>>(table, out.data());
  const auto results = out.to_host();
  for (int t = 0; t < 6 * threads; ++t)
    expect(results[t] == branch_about(table, host_primes, t), "branches", t);
}

constexpr int warp_results = 13;

__global__ void warp_kernel(int* out, int* counter) {
  const int t = threadIdx.x;
  const unsigned half = 0xFFFFU << (t & 16);
  if (t % 2 == 0) {
    atomicAdd(counter, t);
    __syncwarp(half);
  } else {
    __syncwarp(half);
    atomicMax(counter + 1, -t);
  }
  const int results[warp_results] = {__shfl_up_sync(half, t, 3, 16),
                                     __shfl_down_sync(half, t, 3, 8),
                                     __shfl_xor_sync(half, t, 5),
                                     __shfl_sync(half, t, 18, 16),
                                     static_cast<int>(__ballot_sync(half, t % 4 == 0) >> (t & 16)),
                                     __all_sync(half, t < 20),
                                     __any_sync(half, t == 20),
                                     __reduce_add_sync(half, t),
                                     __reduce_min_sync(half, 8 - t),
                                     static_cast<int>(__match_any_sync(half, t / 4) >> (t & 28)),
                                     __syncthreads_count(t % 5 == 0),
                                     __syncthreads_and(t != 70),
                                     __syncthreads_or(t == 70)};
  for (int i = 0; i < warp_results; ++i) out[t * warp_results + i] = results[i];
}

void lanes_exchange_values() {
  const DeviceArray<int> out(threads * warp_results);
  const DeviceArray<int> counters(std::vector<int>{0, -100});
  warp_kernel<<<1, threads>>>(out.data(), counters.data());
  const auto results = out.to_host();
  for (int t = 0; t < threads; ++t) {
    const int first = t & ~15;
    const int expected[warp_results] = {t % 16 < 3 ? t : t - 3,
                                        t % 8 > 4 ? t : t + 3,
                                        t ^ 5,
                                        first + 2,
                                        0x1111,
                                        first == 0,
                                        first == 16,
                                        16 * first + 120,
                                        -7 - first,
                                        15,
                                        threads / 5,
                                        0,
                                        1};
    for (int i = 0; i < warp_results; ++i)
      expect(results[t * warp_results + i] == expected[i], "warp", t * warp_results + i);
  }
  expect(counters.to_host() == std::vector<int>{39 * 40, -1}, "atomics", 0);
}

// a: [16, 16] and b: [16, 8], row-major. out: [2, 16, 8], by one m16n8k16 and by two m16n8k8.
template <class T>
__global__ void product_kernel(const T* a, const T* b, float* out) {
  __shared__ alignas(16) T a_tile[16][16];
  __shared__ alignas(16) T b_tile[16][8];
  const int lane = threadIdx.x;
  for (int i = lane; i < 256; i += 32) a_tile[i / 16][i % 16] = a[i];
  for (int i = lane; i < 128; i += 32) b_tile[i / 8][i % 8] = b[i];
  __syncwarp();
  unsigned x[4];
  unsigned y[2];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "l"(__cvta_generic_to_shared(&a_tile[lane % 16][lane / 16 * 8]))
               : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0, %1}, [%2];"
               : "=r"(y[0]), "=r"(y[1])
               : "l"(b_tile[lane % 16])
               : "memory");
  float d[2][4] = {};
#define PRODUCTS(types)                                                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col." types                                                          \
      " {%0, %1, %2, %3}, {%8, %9, %10, %11}, {%12, %13}, {%0, %1, %2, %3};"                              \
      "mma.sync.aligned.m16n8k8.row.col." types                                                           \
      " {%4, %5, %6, %7}, {%8, %9}, {%12}, {%4, %5, %6, %7};"                                             \
      "mma.sync.aligned.m16n8k8.row.col." types " {%4, %5, %6, %7}, {%10, %11}, {%13}, {%4, %5, %6, %7};" \
      : "+f"(d[0][0]), "+f"(d[0][1]), "+f"(d[0][2]), "+f"(d[0][3]), "+f"(d[1][0]), "+f"(d[1][1]),         \
        "+f"(d[1][2]), "+f"(d[1][3])                                                                      \
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]))
  if constexpr (std::is_same_v<T, __half>) {
    PRODUCTS("f32.f16.f16.f32");
  } else {
    PRODUCTS("f32.bf16.bf16.f32");
  }
  for (int r = 0; r < 8; ++r) out[r / 2 * 64 + 2 * lane + r % 2] = d[r / 4][r % 4];
}

template <class T>
void tensor_cores_multiply_exactly() {
  std::mt19937 random(1);
  std::vector<T> values(256 + 128);
  for (T& value : values) value = T(static_cast<float>(random() % 17) - 8);
  const DeviceArray<T> in(values);
  const DeviceArray<float> out(256);
  product_kernel<<<1, 32>>>(in.data(), in.data() + 256, out.data());
  const auto results = out.to_host();
  for (int i = 0; i < 256; ++i) {
    float sum = 0;
    for (int k = 0; k < 16; ++k)
      sum += float(values[i / 8 % 16 * 16 + k]) * float(values[256 + k * 8 + i % 8]);
    expect(results[i] == sum, "mma", i);
  }
}

// Packed and single conversions to nearest take the vectorised route, directed ones the general one.
constexpr int rounding_results = 10;

__host__ __device__ void round_each_way(float x, float* out) {
  const float results[rounding_results] = {
      __float2half_rn(x),        __float2half_rz(x),           __float2half_rd(x),     __float2half_ru(x),
      __floats2half2_rn(1, x).y, __float2bfloat16_rn(x),       __float2bfloat16_rz(x), __float2bfloat16_rd(x),
      __float2bfloat16_ru(x),    __floats2bfloat162_rn(x, 1).x};
  for (int i = 0; i < rounding_results; ++i) out[i] = results[i];
}

__global__ void rounding_kernel(const float* in, float* out) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  round_each_way(in[t], out + t * rounding_results);
}

void halves_round_as_on_the_host() {
  constexpr int count = 1 << 16;
  std::vector<float> inputs(count);
  // Every sign and exponent, with fractions at, just below and just above the ties of both formats.
  constexpr unsigned tails[] = {0, 1, 0xFFF, 0x1000, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xF000, 0xFFFF, 0x1001};
  for (unsigned i = 0; i < count; ++i) {
    const unsigned bits = i << 16U | tails[i % std::size(tails)];
    std::memcpy(&inputs[i], &bits, sizeof bits);
  }
  const DeviceArray<float> in(inputs);
  const DeviceArray<float> out(count * rounding_results);
  rounding_kernel<<<count / 256, 256>>>(in.data(), out.data());
  const auto results = out.to_host();
  for (int t = 0; t < count; ++t) {
    float expected[rounding_results];
    round_each_way(inputs[t], expected);
    for (int i = 0; i < rounding_results; ++i) {
      const float result = results[t * rounding_results + i];
      expect(std::isnan(inputs[t]) ? std::isnan(result) : result == expected[i], "rounding",
             t * rounding_results + i);
    }
  }
}

}  // namespace

int main() {
  maths_functions_match_the_host<float>();
  maths_functions_match_the_host<double>();
  diverged_lanes_match_the_host();
  lanes_exchange_values();
  tensor_cores_multiply_exactly<__half>();
  tensor_cores_multiply_exactly<__nv_bfloat16>();
  halves_round_as_on_the_host();
  std::printf("%d wrong results\n", failures);
  return failures == 0 ? 0 : 1;
}
