// Counter-based random numbers: each is a function of a key and a global index, so no layout, thread count
// or recomputation can change one. The hashes need only 32-bit multiplies per element, which every vector
// unit has. Kernels on all devices must reproduce these functions.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#ifdef __CUDACC__
#define WEFT_EVERYWHERE __host__ __device__ __forceinline__
#else
#define WEFT_EVERYWHERE inline
#endif

namespace weft::inline base {

// The finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
WEFT_EVERYWHERE uint64_t mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

// Wellons's "lowbias32" permutation.
WEFT_EVERYWHERE uint32_t mix32(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x7feb352dU;
  x = (x ^ (x >> 15)) * 0x846ca68bU;
  return x ^ (x >> 16);
}

// An independent key for each `index` under `key`.
WEFT_EVERYWHERE uint64_t subkey(uint64_t key, uint64_t index) {
  return mix64(mix64(key) + (index + 1) * 0x9e3779b97f4a7c15ULL);
}

inline uint64_t subkey(uint64_t key, std::string_view purpose) {
  for (const char letter : purpose) key = subkey(key, static_cast<unsigned char>(letter));
  return key;
}

// Element `column` of the row of random words that `row_key` names. Each half of the key enters its own
// round, so two rows are never shifted or shuffled copies of each other.
WEFT_EVERYWHERE uint32_t random_word(uint64_t row_key, uint32_t column) {
  return mix32(mix32(column + static_cast<uint32_t>(row_key)) ^ static_cast<uint32_t>(row_key >> 32));
}

// A standard normal draw by Box and Muller's method.
WEFT_EVERYWHERE float random_normal(uint64_t row_key, uint32_t column) {
  const float radius = static_cast<float>((random_word(row_key, 2 * column) >> 8) + 1) * 0x1p-24F;
  const float turn = static_cast<float>(random_word(row_key, 2 * column + 1) >> 8) * 0x1p-24F;
  return sqrtf(-2 * logf(radius)) * cosf(6.2831853F * turn);
}

// One dropout site in one layer of one step. A rate of 0 turns it off.
struct Dropout {
  float rate = 0;  // In [0, 1).
  uint64_t key = 0;

  // A token is named by its sample's number in the step and its offset in the sequence. `head` is the global
  // query head in attention, and 0 elsewhere.
  WEFT_EVERYWHERE uint64_t row_key(int32_t sample, int32_t offset, int32_t head) const {
    return subkey(subkey(key, head), static_cast<uint64_t>(sample) << 32 | static_cast<uint32_t>(offset));
  }
  WEFT_EVERYWHERE uint32_t threshold() const { return static_cast<uint32_t>(rate * 0x1p32F); }
  // `column` is the feature, or in attention the key's offset in the sequence.
  WEFT_EVERYWHERE bool keeps(uint64_t row, uint32_t column) const {
    return random_word(row, column) >= threshold();
  }
  // What the kept values are multiplied by.
  WEFT_EVERYWHERE float gain() const { return 1 / (1 - rate); }
};

}  // namespace weft::inline base
