// Kernels with one bug each, which the interpreter must catch, beside correct twins, which it must not.
//
// usage: planted_bugs NAME     runs the twin and then the bug; CMakeLists.txt has the expected messages
#include <cuda_pipeline_primitives.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <numeric>

#include "device_array.cuh"

namespace {

constexpr int threads = 64;

// Every correct kernel copies in[t] = t to out[t], each by its own route.
#define KERNEL(name)     \
  template <bool broken> \
  __global__ void name(float* in, float* out)

KERNEL(global_overrun) { out[threadIdx.x + broken] = in[threadIdx.x]; }

KERNEL(shared_overrun) {
  __shared__ volatile float first[threads];
  __shared__ volatile float second[threads];
  first[threadIdx.x + broken] = in[threadIdx.x];
  second[threadIdx.x] = 0;
  __syncthreads();
  out[threadIdx.x] = first[threadIdx.x] + second[threadIdx.x];
}

KERNEL(local_overrun) {
  volatile float values[4];
  const int slot = static_cast<int>(in[3]) + broken;
  values[slot] = in[threadIdx.x];
  out[threadIdx.x] = values[static_cast<int>(in[3])];
}

KERNEL(misaligned_vector) {
  if (threadIdx.x >= threads / 4) return;
  reinterpret_cast<float4*>(out)[threadIdx.x] = reinterpret_cast<float4*>(in + broken)[threadIdx.x];
}

KERNEL(race_across_warps) {
  __shared__ float tile[threads];
  tile[threadIdx.x ^ 32] = in[threadIdx.x ^ 32];
  broken ? __syncwarp() : __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x];
}

KERNEL(race_within_a_warp) {
  __shared__ volatile float tile[threads];
  tile[threadIdx.x ^ 1] = in[threadIdx.x ^ 1];
  const float zero = __shfl_xor_sync(~0U, in[0], 1);  // a shuffle orders no memory
  if (!broken) __syncwarp();
  out[threadIdx.x] = tile[threadIdx.x] + zero;
}

KERNEL(race_between_half_warps) {
  __shared__ volatile float tile[threads];
  const unsigned partner = threadIdx.x ^ (broken ? 16 : 8);
  tile[partner] = in[partner];
  const unsigned half = 0xFFFFU << (threadIdx.x & 16);
  __syncwarp(half);
  out[threadIdx.x] = tile[threadIdx.x ^ 1];
  __syncwarp(half);
  out[threadIdx.x] = tile[threadIdx.x];
  tile[threadIdx.x] = 0;
}

KERNEL(overwrite_while_read) {
  __shared__ volatile float tile[threads];
  tile[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x] + tile[0];
  broken ? __syncwarp() : __syncthreads();
  tile[threadIdx.x] = 0;
}

KERNEL(race_past_a_named_barrier) {
  __shared__ float tile[threads];
  if (threadIdx.x < 32) {
    if (broken) asm volatile("bar.arrive 1, 64;" ::: "memory");
    for (int i = threadIdx.x; i < threads; i += 32) tile[i] = in[i];
    if (!broken) asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    for (int i = threadIdx.x - 32; i < threads; i += 32) out[i] = tile[i];
  }
}

KERNEL(read_during_atomics) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, 1);
  if (!broken) __syncthreads();
  out[threadIdx.x] = in[threadIdx.x] + total - threads;
}

KERNEL(read_before_copy_lands) {
  __shared__ float tile[2][threads];
  for (auto& stage : tile) {
    __pipeline_memcpy_async(&stage[threadIdx.x], &in[threadIdx.x], sizeof(float));
    __pipeline_commit();
  }
  __pipeline_wait_prior(1);
  __syncthreads();
  out[threadIdx.x] = tile[broken][threadIdx.x];
}

KERNEL(copy_awaited_after_the_barrier) {
  __shared__ float tile[threads];
  __pipeline_memcpy_async(&tile[threadIdx.x ^ 1], &in[threadIdx.x ^ 1], sizeof(float));
  __pipeline_commit();
  if (broken) __syncthreads();
  __pipeline_wait_prior(0);
  if (!broken) __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x];
}

KERNEL(copy_source_changed) {
  __shared__ float tile[threads];
  __pipeline_memcpy_async(&tile[threadIdx.x], &in[threadIdx.x], sizeof(float));
  __pipeline_commit();
  if (broken) in[threadIdx.x] = -1;
  __pipeline_wait_prior(0);
  out[threadIdx.x] = tile[threadIdx.x];
}

KERNEL(uninitialised_shared_memory) {
  __shared__ volatile float tile[threads];
  if (!broken) tile[threadIdx.x] = 0;
  out[threadIdx.x] = tile[threadIdx.x] + in[threadIdx.x];
}

KERNEL(barrier_deadlock) {
  asm volatile("bar.sync %0;" ::"r"(broken ? threadIdx.x / 32 : 0));
  out[threadIdx.x] = in[threadIdx.x];
}

KERNEL(shuffle_deadlock) {
  float value = in[threadIdx.x];
  if (threadIdx.x < 16) value = __shfl_sync(broken ? ~0U : 0xFFFFU, value, threadIdx.x);
  __syncthreads();
  out[threadIdx.x] = value;
}

KERNEL(unknown_instruction) {
  if (broken) asm volatile("pmevent 0;");
  out[threadIdx.x] = in[threadIdx.x];
}

KERNEL(unknown_modifier) {
  unsigned bits = __float_as_uint(in[threadIdx.x]);
  if (broken) asm("prmt.b32.rc8 %0, %0, %0, 0;" : "+r"(bits));
  out[threadIdx.x] = __uint_as_float(bits);
}

KERNEL(tf32) {
  unsigned bits = __float_as_uint(in[threadIdx.x]);
  if (broken) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(in[threadIdx.x]));
  out[threadIdx.x] = __uint_as_float(bits);
}

using Kernel = void (*)(float*, float*);

struct Bug {
  const char* name;
  Kernel correct;
  Kernel broken;
};

#define BUG(name) {#name, name<false>, name<true>}
const Bug bugs[] = {BUG(global_overrun),
                    BUG(shared_overrun),
                    BUG(local_overrun),
                    BUG(misaligned_vector),
                    BUG(race_across_warps),
                    BUG(race_within_a_warp),
                    BUG(race_between_half_warps),
                    BUG(overwrite_while_read),
                    BUG(race_past_a_named_barrier),
                    BUG(read_during_atomics),
                    BUG(read_before_copy_lands),
                    BUG(copy_awaited_after_the_barrier),
                    BUG(copy_source_changed),
                    BUG(uninitialised_shared_memory),
                    BUG(barrier_deadlock),
                    BUG(shuffle_deadlock),
                    BUG(unknown_instruction),
                    BUG(unknown_modifier),
                    BUG(tf32)};

void run(const char* label, Kernel kernel) {
  std::vector<float> values(threads);
  std::iota(values.begin(), values.end(), 0.0F);
  const DeviceArray<float> in(values);
  const DeviceArray<float> out(std::vector<float>(threads, -1));
  kernel<<<1, threads>>>(in.data(), out.data());
  const std::vector<float> result = out.to_host();
  std::printf("%s %s\n", label,
              result == values        ? "passed"
              : std::isnan(result[0]) ? "gave NaN"
                                      : "gave wrong values");
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) {
  for (const Bug& bug : bugs) {
    if (argc != 2 || std::strcmp(argv[1], bug.name) != 0) continue;
    run("the twin", bug.correct);
    run("the bug", bug.broken);
    return 0;
  }
  std::fputs("usage: planted_bugs NAME\n", stderr);
  return 2;
}
