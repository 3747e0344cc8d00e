// A hash table keyed by two token ids. It is one flat array, since merging spends its time on these look-ups.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace weft::text {

template <class Value>
class PairTable {
 public:
  // Ids are never negative.
  void set(int32_t left, int32_t right, Value value) {
    if (2 * (used_ + 1) > slots_.size()) grow();
    const uint64_t key = key_of(left, right);
    Slot& slot = slots_[place_of(key)];
    if (slot.key == kFree) ++used_;
    slot = {key, value};
  }

  const Value* find(int32_t left, int32_t right) const {
    const Slot& slot = slots_[place_of(key_of(left, right))];
    return slot.key == kFree ? nullptr : &slot.value;
  }

 private:
  static constexpr uint64_t kFree = ~uint64_t{0};
  static constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;  // Fibonacci hashing.

  struct Slot {
    uint64_t key = kFree;
    Value value{};
  };

  static uint64_t key_of(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

  // The key's slot, or the free one where it belongs.
  size_t place_of(uint64_t key) const {
    const size_t mask = slots_.size() - 1;
    size_t at = (key * kGoldenRatio) >> std::countl_zero(mask);
    while (slots_[at].key != key && slots_[at].key != kFree) at = (at + 1) & mask;
    return at;
  }

  void grow() {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    for (const Slot& slot : old) {
      if (slot.key != kFree) slots_[place_of(slot.key)] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);  // A power of two, at most half full.
  size_t used_ = 0;
};

}  // namespace weft::text
