// Reading a BPE model, and merging the units of a word.
#include "text/tokenizer/bpe.hpp"

#include <algorithm>
#include <atomic>
#include <queue>
#include <utility>

#include "base/error.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text {
namespace {

std::atomic<uint32_t> bpe_models_made;

void refuse_unsupported_options(const Json& model) {
  // Old files name no type, and only BPE has merges.
  const std::string type = model.get_string("type", model.has("merges") ? "BPE" : "not BPE");
  if (type != "BPE") refuse("{} is {}; only BPE is supported", model.where(), type);
  if (model.has("dropout") && model.get_double("dropout") != 0) {
    refuse("{} is not supported; set it to null", model["dropout"].where());
  }
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model.get_string(key, "").empty()) refuse("{} is not supported unless empty", model[key].where());
  }
}

// A merge is written "left right" or ["left", "right"].
std::pair<std::string, std::string> merge_sides(const Json& merge) {
  if (merge.is_string()) {
    const std::string text = merge.as_string();
    const size_t space = text.find(' ');
    if (space != std::string::npos) return {text.substr(0, space), text.substr(space + 1)};
  } else if (const std::vector<Json> sides = merge.items(); sides.size() == 2) {
    return {sides[0].as_string(), sides[1].as_string()};
  }
  refuse("{} is {}; a merge is a pair of tokens", merge.where(), merge.dump());
}

}  // namespace

// A linked list, in which a merge keeps its left symbol and gives the right one the id -1.
struct Bpe::Symbol {
  int32_t id, previous, next;
};

Bpe::Bpe(const Json& model, bool byte_level) : byte_level_(byte_level), serial_(++bpe_models_made) {
  refuse_unsupported_options(model);
  read_vocabulary(model.at("vocab"), model.get_bool("ignore_merges", false));
  read_fallbacks(model);
  read_merges(model.at("merges"));
}

void Bpe::read_vocabulary(const Json& vocab, bool ignore_merges) {
  vocabulary_.reserve(vocab.size());
  unit_ids_.assign(256, -1);
  for (const std::string& spelling : vocab.keys()) {
    const int64_t number = vocab.get_int(spelling);
    if (number < 0 || number > kMaxId) {
      refuse("{} is {}; ids run from 0 to {}", vocab[spelling].where(), number, kMaxId);
    }
    const auto id = static_cast<int32_t>(number);
    vocabulary_[spelling] = id;
    const std::optional<std::string> bytes = byte_level_ ? spelled_bytes(spelling) : spelling;
    if (id >= std::ssize(covered_bytes_)) covered_bytes_.resize(id + 1);
    if (covered_bytes_[id] != 0) ids_are_distinct_ = false;
    covered_bytes_[id] = std::max<size_t>(1, bytes ? bytes->size() : 0);
    if (!bytes || bytes->empty()) continue;

    if (ignore_merges) {
      whole_words_[*bytes] = id;
      longest_whole_word_bytes_ = std::max(longest_whole_word_bytes_, bytes->size());
    }
    const Character first =
        byte_level_ ? Character{static_cast<uint8_t>((*bytes)[0]), 1} : first_character(*bytes);
    if (first.bytes != std::ssize(*bytes)) continue;
    if (first.code >= std::ssize(unit_ids_)) unit_ids_.resize(first.code + 1, -1);
    unit_ids_[first.code] = id;
  }
}

void Bpe::read_fallbacks(const Json& model) {
  fallback_ids_.fill(-1);
  if (byte_level_ && std::ranges::count(unit_ids_, -1) == 0) return;
  if (model.get_bool("byte_fallback", false)) {
    if (byte_level_) {
      refuse("{} is not supported with ByteLevel; give the vocabulary all 256 bytes",
             model["byte_fallback"].where());
    }
    falls_back_always_ = true;
    for (int byte = 0; byte < 256; ++byte) {
      const int32_t id = fallback_ids_[byte] = find(spell_fallback_byte(byte)).value_or(-1);
      if (id >= 0) covered_bytes_[id] = 1;
      falls_back_always_ &= id >= 0;
    }
  }
  if (falls_back_always_ || !model.has("unk_token")) return;
  const std::string unknown = model.get_string("unk_token");
  unknown_id_ = find(unknown).value_or(-1);
  if (unknown_id_ < 0)
    refuse("{} is \"{}\", which the vocabulary lacks", model["unk_token"].where(), unknown);
  covered_bytes_[unknown_id_] = 1;
  fuse_unknown_ = model.get_bool("fuse_unk", false);
}

void Bpe::read_merges(const Json& merges) {
  std::vector<bool> is_fallback(covered_bytes_.size());
  for (const int32_t id : fallback_ids_) {
    if (id >= 0) is_fallback[id] = true;
  }
  if (unknown_id_ >= 0) is_fallback[unknown_id_] = true;

  uint32_t rank = 0;
  for (const Json& merge : merges.items()) {
    if (merge.is_string() && merge.as_string().starts_with("#version")) continue;  // From merges.txt.
    const auto id_of = [&](const std::string& spelling) {
      const std::optional<int32_t> id = find(spelling);
      if (!id) refuse("{} needs the token \"{}\", which the vocabulary lacks", merge.where(), spelling);
      return *id;
    };
    const auto [left, right] = merge_sides(merge);
    const int32_t left_id = id_of(left);
    const int32_t right_id = id_of(right);
    merges_.set(left_id, right_id, {rank++, id_of(left + right)});
    merges_fallbacks_ |= is_fallback[left_id] || is_fallback[right_id];
    const auto before = find(std::string_view(left).substr(left.size() - last_character(left).bytes));
    const auto after = find(std::string_view(right).substr(0, first_character(right).bytes));
    if (before && after) joined_units_.set(*before, *after, true);
  }
}

std::optional<int32_t> Bpe::find(std::string_view spelling) const {
  const auto found = vocabulary_.find(spelling);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<int32_t> Bpe::whole_word(std::string_view word) const {
  if (word.size() > longest_whole_word_bytes_) return std::nullopt;
  const auto found = whole_words_.find(word);
  return found == whole_words_.end() ? std::nullopt : std::optional(found->second);
}

Bpe::Unit Bpe::first_unit(std::string_view text) const {
  const auto byte = static_cast<uint8_t>(text[0]);
  if (byte_level_ || byte < 0x80) return {unit_ids_[byte], 1};
  const Character character = first_character(text);
  WEFT_ASSERT(character.bytes > 0);
  return {character.code < std::ssize(unit_ids_) ? unit_ids_[character.code] : -1, character.bytes};
}

// A token is spelled as its two sides are, so one that ends at this place ends with `left`, however it grew.
bool Bpe::can_cut(int32_t left, int32_t right) const {
  if (left >= 0 && right >= 0) return joined_units_.find(left, right) == nullptr;
  if (merges_fallbacks_) return false;
  // Unknown units may fuse, and the neighbours of a dropped one may merge.
  return falls_back_always_ || (unknown_id_ >= 0 && (left >= 0 || right >= 0));
}

size_t Bpe::first_cut(std::string_view text) const {
  if (text.empty() || !ids_are_distinct_) return text.size();
  Unit left = first_unit(text);
  size_t at = left.bytes;
  while (at < text.size()) {
    const Unit right = first_unit(text.substr(at));
    if (can_cut(left.id, right.id)) break;
    at += right.bytes;
    left = right;
  }
  return at;
}

std::vector<Bpe::Symbol> Bpe::first_symbols(std::string_view text) const {
  std::vector<Symbol> symbols;
  symbols.reserve(text.size());
  const auto add = [&](int32_t id) {
    const auto at = static_cast<int32_t>(symbols.size());
    symbols.push_back({id, at - 1, at + 1});
  };
  const auto fallback_id = [&](char byte) { return fallback_ids_[static_cast<uint8_t>(byte)]; };
  // As in `tokenizers`, an unknown token waits for the next known unit, and so lets byte tokens pass it.
  bool unknown_waits = false;
  while (!text.empty()) {
    const Unit unit = first_unit(text);
    const std::string_view bytes = text.substr(0, unit.bytes);
    text.remove_prefix(unit.bytes);
    if (unit.id >= 0) {
      if (std::exchange(unknown_waits, false)) add(unknown_id_);
      add(unit.id);
    } else if (std::ranges::all_of(bytes, [&](char byte) { return fallback_id(byte) >= 0; })) {
      for (const char byte : bytes) add(fallback_id(byte));
    } else if (unknown_id_ >= 0) {
      if (unknown_waits && !fuse_unknown_) add(unknown_id_);
      unknown_waits = true;
    }
  }
  if (unknown_waits) add(unknown_id_);
  return symbols;
}

void Bpe::merge(std::string_view text, std::vector<int32_t>& ids) const {
  std::vector<Symbol> symbols = first_symbols(text);
  const auto count = static_cast<int32_t>(symbols.size());
  const auto merge_at = [&](int32_t left) -> const Merge* {
    if (left < 0 || symbols[left].id < 0 || symbols[left].next == count) return nullptr;
    return merges_.find(symbols[left].id, symbols[symbols[left].next].id);
  };
  // The lowest rank first, and within a rank the leftmost.
  std::vector<uint64_t> room;
  room.reserve(symbols.size());
  std::priority_queue candidates(std::greater<>(), std::move(room));
  const auto offer = [&](int32_t left) {
    if (const Merge* merge = merge_at(left))
      candidates.push(uint64_t{merge->rank} << 32 | static_cast<uint32_t>(left));
  };
  for (int32_t left = 0; left < count; ++left) offer(left);

  while (!candidates.empty()) {
    const uint64_t rank = candidates.top() >> 32;
    const auto left = static_cast<int32_t>(candidates.top());
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // A neighbour has changed since the offer.
    Symbol& symbol = symbols[left];
    Symbol& right = symbols[symbol.next];
    symbol.id = merge->id;
    symbol.next = right.next;
    right.id = -1;
    if (symbol.next < count) symbols[symbol.next].previous = left;
    offer(symbol.previous);
    offer(left);
  }
  for (int32_t at = 0; at < count; at = symbols[at].next) ids.push_back(symbols[at].id);
}

}  // namespace weft::text
