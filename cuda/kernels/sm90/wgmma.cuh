// The warpgroup matrix instruction, and the moves of its fragments.
//
// Register i of a warp's sums is row lane / 4 + 8·(i / 2 % 2) of its 16, column 8·(i / 4) + 2·(lane % 4) +
// i % 2. A left operand in registers has the same layout, two elements to a word.
#pragma once

#include "cuda/kernels/sm90/threads.cuh"

namespace weft::cuda::sm90 {

// Every operand in shared memory has lines of 128 bytes under the 128-byte swizzle, so eight lines are 1,024
// bytes. A descriptor's low word has its start and the distance between its panels, in units of 16 bytes.
constexpr uint32_t kDescriptorHighWord = 1U << 30 | 1024 / 16;

// Only the tensor cores read these.
enum class e4m3 : uint8_t {};

WEFT_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
WEFT_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// The compiler does not know that a wait is what writes the sums, and could move their readers above it.
template <int Count>
WEFT_DEVICE void pin(float (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// Waits until only the latest `Pending` groups are unfinished; `finished` must belong to earlier ones.
template <int Pending, class... Sums>
WEFT_DEVICE void wgmma_wait(Sums&... finished) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  (pin(finished.at), ...);
}

// Inline PTX numbers its operands, so each width needs its own text.
// clang-format off
#define WEFT_TEN(t) "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"
#define WEFT_THIRTY WEFT_TEN() WEFT_TEN(1) WEFT_TEN(2)
#define WEFT_SIXTY WEFT_THIRTY WEFT_TEN(3) WEFT_TEN(4) WEFT_TEN(5)
#define WEFT_NINETY WEFT_SIXTY WEFT_TEN(6) WEFT_TEN(7) WEFT_TEN(8)
#define WEFT_NAMES_64 WEFT_THIRTY "%30,%31"
#define WEFT_NAMES_128 WEFT_SIXTY "%60,%61,%62,%63"
#define WEFT_NAMES_192 WEFT_NINETY "%90,%91,%92,%93,%94,%95"
#define WEFT_NAMES_256 WEFT_NINETY WEFT_TEN(9) WEFT_TEN(10) WEFT_TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127"
#define WEFT_FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define WEFT_SIXTEEN(i) WEFT_FOUR(i), WEFT_FOUR(i + 4), WEFT_FOUR(i + 8), WEFT_FOUR(i + 12)
#define WEFT_SUMS_64 WEFT_SIXTEEN(0), WEFT_SIXTEEN(16)
#define WEFT_SUMS_128 WEFT_SUMS_64, WEFT_SIXTEEN(32), WEFT_SIXTEEN(48)
#define WEFT_SUMS_192 WEFT_SUMS_128, WEFT_SIXTEEN(64), WEFT_SIXTEEN(80)
#define WEFT_SUMS_256 WEFT_SUMS_192, WEFT_SIXTEEN(96), WEFT_SIXTEEN(112)
#define WEFT_WGMMA_OF(form, n, operands, keeps, transposes, ...)                                  \
  asm volatile("{.reg .pred p; setp.ne.b32 p, " keeps ", 0; wgmma.mma_async.sync.aligned.m64n" #n \
               form " {" WEFT_NAMES_##n "}, " operands ", p, 1, 1" transposes ";}"                \
               : WEFT_SUMS_##n : __VA_ARGS__)
#define WEFT_WGMMA(n, operands, keeps, transposes, ...)                                 \
  if constexpr (2 * Count == n && std::is_same_v<T, bf16>)                              \
    WEFT_WGMMA_OF("k16.f32.bf16.bf16", n, operands, keeps, ", " transposes, __VA_ARGS__); \
  if constexpr (2 * Count == n && std::is_same_v<T, fp16>)                              \
    WEFT_WGMMA_OF("k16.f32.f16.f16", n, operands, keeps, ", " transposes, __VA_ARGS__);   \
  if constexpr (2 * Count == n && std::is_same_v<T, e4m3>)                              \
    WEFT_WGMMA_OF("k32.f32.e4m3.e4m3", n, operands, keeps, "", __VA_ARGS__)

// d = a·b + (keep ? d : 0), for 64 rows, 2·Count columns and 32 bytes of depth. An operand is K-major if its
// lines run along the depth, as those of e4m3 must.
template <class T, bool AKMajor, bool BKMajor, int Count>
WEFT_DEVICE void wgmma(float (&d)[Count], uint64_t a, uint64_t b, bool keep) {
  static_assert(Count % 32 == 0 && Count <= 128 && (sizeof(T) == 2 || (AKMajor && BKMajor)));
#define WEFT_INPUTS "l"(a), "l"(b), "r"(int{keep}), "n"(int{!AKMajor}), "n"(int{!BKMajor})
  WEFT_WGMMA(64, "%32, %33", "%34", "%35, %36", WEFT_INPUTS);
  WEFT_WGMMA(128, "%64, %65", "%66", "%67, %68", WEFT_INPUTS);
  WEFT_WGMMA(192, "%96, %97", "%98", "%99, %100", WEFT_INPUTS);
  WEFT_WGMMA(256, "%128, %129", "%130", "%131, %132", WEFT_INPUTS);
#undef WEFT_INPUTS
}

// The same with a in four registers.
template <class T, bool BKMajor, int Count>
WEFT_DEVICE void wgmma(float (&d)[Count], const uint32_t* a, uint64_t b, bool keep) {
  static_assert(Count == 32 || Count == 64);
#define WEFT_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{keep}), "n"(int{!BKMajor})
  WEFT_WGMMA(64, "{%32, %33, %34, %35}, %36", "%37", "%38", WEFT_INPUTS);
  WEFT_WGMMA(128, "{%64, %65, %66, %67}, %68", "%69", "%70", WEFT_INPUTS);
#undef WEFT_INPUTS
}
// clang-format on

// A fragment is 16×16 elements. Lane l addresses row l % 16, from column 8·(l / 16).
WEFT_DEVICE void load_fragment(uint32_t* to, uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}
WEFT_DEVICE void store_fragment(uint32_t address, const uint32_t* from) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}
WEFT_DEVICE void store_pair(uint32_t address, float x, float y) {
  asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(x), "f"(y) : "memory");
}

}  // namespace weft::cuda::sm90
