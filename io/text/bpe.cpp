// Reading a BPE model, and merging the bytes of a word.
#include "io/text/bpe.hpp"

#include <algorithm>
#include <queue>

#include "core/error.hpp"
#include "io/text/unicode.hpp"

namespace weft {
namespace {

uint64_t pack(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

void refuse_unsupported_options(const Json& model) {
  // Old files name no type, and only BPE has merges.
  const std::string type = model.get_string("type", model.has("merges") ? "BPE" : "not BPE");
  if (type != "BPE") refuse("{} is {}; only byte-level BPE is supported", model.where(), type);
  if (model.has("dropout") && model.get_double("dropout") != 0) {
    refuse("{} is not supported; set it to null", model["dropout"].where());
  }
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model.get_string(key, "").empty()) refuse("{} is not supported unless empty", model[key].where());
  }
  if (model.get_bool("byte_fallback", false)) {
    refuse("{} is not supported; only byte-level BPE is, not SentencePiece's",
           model["byte_fallback"].where());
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

Bpe::Bpe(const Json& model) {
  refuse_unsupported_options(model);
  const Json vocab = model.at("vocab");
  const bool ignore_merges = model.get_bool("ignore_merges", false);
  vocabulary_.reserve(vocab.size());
  for (const std::string& spelling : vocab.keys()) {
    const int64_t id = vocab.get_int(spelling);
    if (id < 0 || id > kMaxId) refuse("{} is {}; ids run from 0 to {}", vocab[spelling].where(), id, kMaxId);
    vocabulary_[spelling] = static_cast<int32_t>(id);
    if (!ignore_merges) continue;
    if (const auto bytes = spelled_bytes(spelling)) whole_words_[*bytes] = static_cast<int32_t>(id);
  }
  for (int byte = 0; byte < 256; ++byte) byte_ids_[byte] = find(spell_byte(byte)).value_or(-1);
  if (model.has("unk_token") && std::ranges::count(byte_ids_, -1) > 0) {
    refuse("{} is not supported; give the vocabulary all 256 bytes", model["unk_token"].where());
  }
  read_merges(model.at("merges"));
}

void Bpe::read_merges(const Json& merges) {
  merges_.reserve(merges.size());
  uint32_t rank = 0;
  for (const Json& merge : merges.items()) {
    const auto id_of = [&](const std::string& spelling) {
      const std::optional<int32_t> id = find(spelling);
      if (!id) refuse("{} needs the token \"{}\", which the vocabulary lacks", merge.where(), spelling);
      return *id;
    };
    const auto [left, right] = merge_sides(merge);
    merges_[pack(id_of(left), id_of(right))] = {rank++, id_of(left + right)};
  }
}

std::optional<int32_t> Bpe::find(std::string_view spelling) const {
  const auto found = vocabulary_.find(spelling);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

const Bpe::Merge* Bpe::find_merge(int32_t left, int32_t right) const {
  const auto found = merges_.find(pack(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

void Bpe::encode_word(std::string_view bytes, std::vector<int32_t>& ids) const {
  if (const auto whole = whole_words_.find(bytes); whole != whole_words_.end()) {
    return ids.push_back(whole->second);
  }

  // A linked list, in which a merge keeps its left symbol and gives the right one the id -1.
  struct Symbol {
    int32_t id, previous, next;
  };
  std::vector<Symbol> symbols;
  symbols.reserve(bytes.size());
  int32_t count = 0;
  for (const char byte : bytes) {
    const int32_t id = byte_ids_[static_cast<uint8_t>(byte)];
    if (id < 0) continue;
    symbols.push_back({id, count - 1, count + 1});
    ++count;
  }

  const auto merge_at = [&](int32_t left) -> const Merge* {
    if (left < 0 || symbols[left].id < 0 || symbols[left].next == count) return nullptr;
    return find_merge(symbols[left].id, symbols[symbols[left].next].id);
  };
  // The lowest rank first, and within a rank the leftmost.
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> candidates;
  const auto offer = [&](int32_t left) {
    if (const Merge* merge = merge_at(left)) candidates.push(pack(merge->rank, left));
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

}  // namespace weft
