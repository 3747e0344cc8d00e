// The ids of the words that one thread has merged lately. It has a fixed size, and outlives each document.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string_view>
#include <vector>

namespace weft::text {

class WordCache {
 public:
  static constexpr size_t kLongestWordBytes = 54;  // With one id, this fills a slot.

  static WordCache& of_this_thread() {
    thread_local WordCache cache;
    return cache;
  }

  // Appends the ids of `word`, through `encode()` if they are not here. `model` is not 0, and tells apart the
  // tokenizers that share a thread.
  template <class Encode>
  void append(uint32_t model, std::string_view word, std::vector<int32_t>& ids, const Encode& encode) {
    if (word.size() > kLongestWordBytes) return encode();
    Slot& slot = slots_[std::hash<std::string_view>()(word) % kSlots];
    if (slot.model == model && std::string_view(slot.data.data(), slot.word_bytes) == word) {
      for (size_t i = 0; i < slot.id_count; ++i) {
        std::memcpy(&ids.emplace_back(), &slot.data[word.size() + i * sizeof(int32_t)], sizeof(int32_t));
      }
      return;
    }
    const size_t first = ids.size();
    encode();
    const size_t count = ids.size() - first;
    if (count == 0 || word.size() + count * sizeof(int32_t) > slot.data.size()) return;
    slot.model = model;
    slot.word_bytes = static_cast<uint8_t>(word.size());
    slot.id_count = static_cast<uint8_t>(count);
    word.copy(slot.data.data(), word.size());
    std::memcpy(&slot.data[word.size()], &ids[first], count * sizeof(int32_t));
  }

 private:
  // One cache line. A new word takes the slot of the old one.
  struct alignas(64) Slot {
    uint32_t model = 0;
    uint8_t word_bytes = 0;
    uint8_t id_count = 0;
    std::array<char, kLongestWordBytes + sizeof(int32_t)> data{};  // The word, then its ids.
  };
  static_assert(sizeof(Slot) == 64);
  static constexpr size_t kSlots = 1 << 16;

  std::vector<Slot> slots_ = std::vector<Slot>(kSlots);
};

}  // namespace weft::text
