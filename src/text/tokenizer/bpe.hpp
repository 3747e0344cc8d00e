// The byte-pair encoding model (Sennrich, Haddow and Birch, 2016), over bytes as in GPT-2, or over
// characters with byte fallback as in Llama 2.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/json.hpp"
#include "text/tokenizer/pair_table.hpp"

namespace weft::text {

// Lets a map with string keys be searched by a view.
struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};
template <class Value>
using TextMap = std::unordered_map<std::string, Value, TextHash, std::equal_to<>>;

class Bpe {
 public:
  static constexpr int32_t kMaxId = (1 << 24) - 1;

  // From the `model` entry of tokenizer.json. Its units are bytes if `byte_level`, and otherwise characters.
  Bpe(const Json& model, bool byte_level);

  // Appends the ids that the merges make of `text`, in O(n log n) time.
  void merge(std::string_view text, std::vector<int32_t>& ids) const;
  // The first place in `text` that no merge can cross whatever follows, or else its size. Merging the two
  // sides apart gives the same ids.
  size_t first_cut(std::string_view text) const;

  // Under `ignore_merges`, a word that is a token is not merged.
  std::optional<int32_t> whole_word(std::string_view word) const;
  size_t longest_whole_word_bytes() const { return longest_whole_word_bytes_; }

  // The bytes of a word that a token covers. The unknown token counts as 1.
  size_t covered_bytes(int32_t id) const { return covered_bytes_[id]; }
  // Unique in this process, and never 0.
  uint32_t serial() const { return serial_; }
  bool byte_level() const { return byte_level_; }

  // Keyed by the spelling in the file.
  const TextMap<int32_t>& vocabulary() const { return vocabulary_; }
  std::optional<int32_t> find(std::string_view spelling) const;

 private:
  struct Merge {
    uint32_t rank = 0;
    int32_t id = 0;
  };
  struct Unit {
    int32_t id = -1;  // -1 if it is not in the vocabulary.
    int bytes = 0;
  };
  struct Symbol;

  void read_vocabulary(const Json& vocab, bool ignore_merges);
  void read_fallbacks(const Json& model);
  void read_merges(const Json& merges);
  Unit first_unit(std::string_view text) const;
  bool can_cut(int32_t left, int32_t right) const;
  std::vector<Symbol> first_symbols(std::string_view text) const;

  bool byte_level_;
  uint32_t serial_;
  TextMap<int32_t> vocabulary_;
  TextMap<int32_t> whole_words_;  // By bytes.
  size_t longest_whole_word_bytes_ = 0;
  std::vector<uint32_t> covered_bytes_;
  std::vector<int32_t> unit_ids_;  // By byte or code point.

  // A unit that is not in the vocabulary becomes its bytes' tokens, else the unknown token, else nothing.
  std::array<int32_t, 256> fallback_ids_{};
  int32_t unknown_id_ = -1;
  bool fuse_unknown_ = false;
  bool falls_back_always_ = false;

  PairTable<Merge> merges_;
  PairTable<bool> joined_units_;  // The units on the two sides of each merge's seam.
  bool merges_fallbacks_ = false;
  bool ids_are_distinct_ = true;
};

}  // namespace weft::text
