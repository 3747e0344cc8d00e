// The byte-pair encoding model (Sennrich, Haddow and Birch, 2016), over bytes as in GPT-2.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "io/json.hpp"

namespace weft {

// Lets a map with string keys be searched by a view.
struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};
template <class Value>
using TextMap = std::unordered_map<std::string, Value, TextHash, std::equal_to<>>;

class Bpe {
 public:
  static constexpr int32_t kMaxId = (1 << 24) - 1;

  // From the `model` entry of tokenizer.json.
  explicit Bpe(const Json& model);

  // Appends the ids of one word, in O(n log n) time.
  void encode_word(std::string_view bytes, std::vector<int32_t>& ids) const;

  // Keyed by the spelling in the file.
  const TextMap<int32_t>& vocabulary() const { return vocabulary_; }
  std::optional<int32_t> find(std::string_view spelling) const;

 private:
  struct Merge {
    uint32_t rank = 0;
    int32_t id = 0;
  };

  void read_merges(const Json& merges);
  const Merge* find_merge(int32_t left, int32_t right) const;

  TextMap<int32_t> vocabulary_;
  TextMap<int32_t> whole_words_;         // By bytes. Filled only under `ignore_merges`.
  std::array<int32_t, 256> byte_ids_{};  // -1 for a byte with no token, which is dropped.
  std::unordered_map<uint64_t, Merge> merges_;
};

}  // namespace weft
