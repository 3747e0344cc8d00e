// The sinks that join steps: links that stream, tracers that keep places, and the words at the end of both.
#include "text/tokenizer/chain.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <span>

#include "base/error.hpp"
#include "base/strings.hpp"

namespace weft::text {
namespace {

constexpr size_t kMaxWordBytes = size_t{32} << 20;

void check_word_size(size_t bytes, std::string_view origin) {
  if (bytes <= kMaxWordBytes) return;
  refuse("{} has a word or a run of white space longer than {}; break it up, or use the \"bytes\" tokenizer",
         origin, format_bytes(kMaxWordBytes));
}

// `offered` is all of `held`, or else `held` is empty.
void hold_back(std::string_view offered, size_t consumed, std::string& held) {
  if (!held.empty()) {
    held.erase(0, consumed);
  } else if (consumed < offered.size()) {
    held = offered.substr(consumed);
  }
}

// One step at work, with the text that it has held back.
class StepLink final : public PieceSink {
 public:
  StepLink(const Step& step, PieceSink& next, std::string_view origin)
      : step_(step), next_(next), origin_(origin) {}

  void text(std::string_view part, bool ends_piece) override {
    if (!held_.empty()) {
      held_ += part;
      // Trying again only once the text has doubled keeps a long word from costing quadratic time.
      if (!ends_piece && held_.size() < retry_bytes_) return;
      part = held_;
    }
    if (part.empty() && (starts_ || !ends_piece)) return;
    const size_t consumed = step_.apply({part, starts_, ends_piece, opens_text_, memory_}, next_);
    starts_ = ends_piece || (starts_ && consumed == 0);
    if (ends_piece) {
      opens_text_ = false;
      memory_ = 0;
    }
    hold_back(part, consumed, held_);
    retry_bytes_ = 2 * held_.size();
    check_word_size(held_.size(), origin_);
  }

  void token(int32_t id, size_t bytes) override {
    opens_text_ = false;
    next_.token(id, bytes);
  }

 private:
  const Step& step_;
  PieceSink& next_;
  std::string_view origin_;
  std::string held_;
  size_t retry_bytes_ = 0;
  int memory_ = 0;
  bool starts_ = true;
  bool opens_text_ = true;
};

// The ids of the words that one thread has merged lately. It has a fixed size, and outlives each document.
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

// The end of the chain, where each piece is a word for the model. With no pre-tokenizer a word is the whole
// text, so a long one is merged in segments that the model knows to be independent.
class WordSink final : public PieceSink {
 public:
  // If given, `ends` gets the offset in its word at which each id ends. Words must then arrive whole.
  WordSink(const Bpe& model, std::vector<int32_t>& ids, std::string_view origin,
           std::vector<size_t>* ends = nullptr)
      : model_(model), ids_(ids), origin_(origin), ends_(ends) {}

  void text(std::string_view part, bool ends_piece) override {
    if (!ends_piece || !held_.empty()) {
      part = held_ += part;
      if (!ends_piece && held_.size() < std::max(retry_bytes_, model_.longest_whole_word_bytes() + 1)) return;
    }
    if (part.empty()) return;
    const bool whole = ends_piece && !was_cut_;
    hold_back(part, whole && encode_at_once(part) ? part.size() : encode_segments(part, ends_piece), held_);
    was_cut_ = !ends_piece;
    retry_bytes_ = std::max(kGatherBytes, 2 * held_.size());
  }

  void token(int32_t id, size_t /*bytes*/) override { ids_.push_back(id); }

 private:
  static constexpr size_t kGatherBytes = 1024;

  bool encode_at_once(std::string_view word) {
    if (word.size() > WordCache::kLongestWordBytes && !model_.whole_word(word)) return false;
    encode_word(word);
    note_ends(0, word.size());
    return true;
  }

  void encode_word(std::string_view word) {
    cache_.append(model_.serial(), word, ids_, [&] {
      if (const std::optional<int32_t> id = model_.whole_word(word)) return ids_.push_back(*id);
      model_.merge(word, ids_);
    });
  }

  // Gives the count of bytes encoded, which leaves out a last segment that may go on.
  size_t encode_segments(std::string_view text, bool ends_word) {
    // A segment is not a word, so `ignore_merges` does not apply to it, nor does what is cached under that.
    const bool like_words = model_.longest_whole_word_bytes() == 0;
    size_t at = 0;
    while (at < text.size()) {
      const std::string_view segment = text.substr(at, model_.first_cut(text.substr(at)));
      check_word_size(segment.size(), origin_);
      if (!ends_word && at + segment.size() == text.size()) break;
      if (like_words) {
        encode_word(segment);
      } else {
        model_.merge(segment, ids_);
      }
      note_ends(at, at + segment.size());
      at += segment.size();
    }
    return at;
  }

  // For the ids just added, which cover these bytes of the word.
  void note_ends(size_t begin, size_t end) {
    if (ends_ == nullptr) return;
    for (size_t i = ends_->size(); i < ids_.size(); ++i) {
      begin = i + 1 == ids_.size() ? end : std::min(end, begin + model_.covered_bytes(ids_[i]));
      ends_->push_back(begin);
    }
  }

  const Bpe& model_;
  std::vector<int32_t>& ids_;
  std::string_view origin_;
  std::vector<size_t>* ends_;
  WordCache& cache_ = WordCache::of_this_thread();
  std::string held_;
  size_t retry_bytes_ = kGatherBytes;
  bool was_cut_ = false;
};

// Gathers whole pieces for one step, or for the model, and knows where each of their bytes came from.
class PlaceTracer final : public PieceSink {
 public:
  PlaceTracer(std::span<const std::unique_ptr<const Step>> steps, WordSink& words, IdsWithOffsets& result)
      : words_(words), result_(result) {
    if (steps.empty()) return;
    step_ = steps.front().get();
    next_ = std::make_unique<PlaceTracer>(steps.subspan(1), words, result);
  }

  // The places, as in `places_`, of the piece that the step before is about to consume.
  void follow(const std::vector<size_t>& places) { source_ = places.data(); }

  void text(std::string_view part, bool ends_piece) override {
    if (piece_.empty()) places_.assign(1, *source_);
    piece_ += part;
    places_.insert(places_.end(), source_ + 1, source_ + 1 + part.size());
    source_ += part.size();
    if (ends_piece && !piece_.empty()) pass_on();
  }

  void replace(size_t bytes, std::string_view part) override {
    if (piece_.empty()) places_.assign(1, *source_);
    piece_ += part;
    source_ += bytes;
    places_.insert(places_.end(), part.size(), *source_);
  }

  void token(int32_t id, size_t bytes) override {
    source_ += bytes;
    result_.ids.push_back(id);
    result_.ends.push_back(*source_);
  }

 private:
  void pass_on() {
    if (step_ != nullptr) {
      int memory = 0;
      next_->follow(places_);
      step_->apply({piece_, true, true, places_[0] == 0, memory}, *next_);
    } else {
      const size_t first = result_.ends.size();
      words_.text(piece_, true);
      for (size_t& end : std::span(result_.ends).subspan(first)) end = places_[end];
    }
    piece_.clear();
  }

  const Step* step_ = nullptr;
  std::unique_ptr<PlaceTracer> next_;
  WordSink& words_;
  IdsWithOffsets& result_;
  const size_t* source_ = nullptr;
  std::string piece_;
  std::vector<size_t> places_;  // [piece_.size() + 1]: the offset in the text of each offset in the piece.
};

}  // namespace

Chain::Chain(const Steps& steps, const Bpe& model, std::string_view origin, std::vector<int32_t>& ids) {
  sinks_.reserve(steps.size() + 1);
  sinks_.push_back(std::make_unique<WordSink>(model, ids, origin));
  for (size_t i = steps.size(); i-- > 0;) {
    sinks_.push_back(std::make_unique<StepLink>(*steps[i], *sinks_.back(), origin));
  }
}

IdsWithOffsets trace_chain(const Steps& steps, const Bpe& model, std::string_view text,
                           std::string_view origin) {
  IdsWithOffsets result;
  WordSink words(model, result.ids, origin, &result.ends);
  PlaceTracer tracer(steps, words, result);
  std::vector<size_t> places(text.size() + 1);
  std::iota(places.begin(), places.end(), size_t{0});
  tracer.follow(places);
  tracer.text(text, true);
  return result;
}

}  // namespace weft::text
