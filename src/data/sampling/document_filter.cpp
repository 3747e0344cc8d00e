#include "data/sampling/document_filter.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/range.hpp"
#include "base/strings.hpp"

namespace weft::data {
namespace {

// Cuts `count` documents into `held` even stretches, and picks one at random from each.
class HeldOutPicker {
 public:
  HeldOutPicker(int64_t count, int64_t held) : count_(count), held_(held) {}

  // Call it once for each document, in order.
  bool picks_next() {
    if (held_ == 0) return false;
    if (next_ == stretch_end_) {
      const int64_t size = (count_ + remainder_) / held_;
      remainder_ = (count_ + remainder_) % held_;
      picked_ = next_ + static_cast<int64_t>(subkey(subkey(0, "held out"), next_) % size);
      stretch_end_ += size;
    }
    return next_++ == picked_;
  }

 private:
  int64_t count_, held_;
  int64_t next_ = 0, stretch_end_ = 0, remainder_ = 0, picked_ = 0;
};

template <class Visit>
void for_each_document(const io::Corpus& corpus, int64_t min_length, const Visit& visit) {
  int64_t begin = corpus.document_start(0);
  for (int64_t index = 0, count = corpus.document_count(); index < count; ++index) {
    const int64_t end = corpus.document_start(index + 1);
    if (end - begin >= min_length) visit(index, Range{begin, end});
    begin = end;
  }
}

int64_t count_held_out(const io::Corpus& corpus, int64_t documents, const DocumentFilter& filter) {
  if (filter.valid_fraction == 0) return 0;
  if (documents < 2) {
    refuse("{}. data.valid_fraction holds out whole documents, and needs two{}; give data.valid instead",
           corpus.description(),
           filter.min_length > 1 ? fmt::format(" of at least data.min_length = {} tokens", filter.min_length)
                                 : "");
  }
  return std::clamp<int64_t>(std::llround(filter.valid_fraction * static_cast<double>(documents)), 1,
                             documents - 1);
}

class FilteredCorpus final : public io::Corpus {
 public:
  FilteredCorpus(std::unique_ptr<io::Corpus> whole, const DocumentFilter& filter) : whole_(std::move(whole)) {
    info_ = whole_->info();
    has_first_rules_ = whole_->has_first_rules();
    if (!filter.takes_held_out) remarks_ = whole_->remarks();  // Only one side says them.
    const int64_t least = std::max<int64_t>(1, filter.min_length);
    int64_t long_enough = 0;
    for_each_document(*whole_, least, [&](int64_t /*index*/, Range /*tokens*/) { ++long_enough; });
    if (long_enough == 0 && filter.min_length > 0) {
      refuse("{}. None of them has data.min_length = {} tokens; lower it", whole_->description(),
             filter.min_length);
    }
    if (filter.min_length > 0) account_ = describe_short_ones(long_enough, least);
    if (long_enough == 1 && filter.valid_fraction > 0 && !whole_->holds_conversations()) {
      for_each_document(*whole_, least,
                        [&](int64_t index, Range tokens) { divide_only_document(index, tokens, filter); });
      return;
    }
    const int64_t held = count_held_out(*whole_, long_enough, filter);
    HeldOutPicker picker(long_enough, held);
    int64_t follower = -1;
    for_each_document(*whole_, least, [&](int64_t index, Range tokens) {
      if (picker.picks_next() != filter.takes_held_out) return;
      if (index != follower) stretches_.push_back({documents_, tokens_, index, tokens.begin});
      follower = index + 1;
      ++documents_;
      tokens_ += tokens.size();
    });

    if (held > 0) account_ += fmt::format("; data.valid_fraction holds out {}", format_count(held));
    account_ +=
        fmt::format(", {} {}", filter.takes_held_out ? "with" : "leaving", count_of(tokens_, "token"));
  }

  int64_t token_count() const override { return tokens_; }
  int64_t document_count() const override { return documents_; }
  std::string description() const override { return whole_->description() + account_; }
  std::string identity() const override { return whole_->identity(); }
  int64_t unfiltered_index(int64_t index) const override {
    return stretch_of(index).whole_document + index - stretch_of(index).document;
  }

  int64_t document_start(int64_t index) const override {
    if (index == documents_) return tokens_;
    const Stretch& stretch = stretch_of(index);
    if (index == stretch.document) return stretch.token;
    return whole_->document_start(stretch.whole_document + index - stretch.document) - stretch.whole_token +
           stretch.token;
  }

  void read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const override {
    WEFT_ASSERT(begin >= 0 && begin + std::ssize(ids) <= tokens_);
    auto next = std::ranges::upper_bound(stretches_, begin, {}, &Stretch::token);
    for (int64_t done = 0; done < std::ssize(ids); ++next) {
      const Stretch& stretch = *(next - 1);
      const int64_t end = next == stretches_.end() ? tokens_ : next->token;
      const int64_t count = std::min(std::ssize(ids) - done, end - begin - done);
      whole_->read(stretch.whole_token + begin + done - stretch.token, ids.subspan(done, count),
                   marks.subspan(done, count));
      done += count;
      if (next == stretches_.end()) break;
    }
  }

 private:
  // Where a run of kept documents begins, here and in the whole corpus.
  struct Stretch {
    int64_t document, token, whole_document, whole_token;
  };

  const Stretch& stretch_of(int64_t document) const {
    return *(std::ranges::upper_bound(stretches_, document, {}, &Stretch::document) - 1);
  }

  std::string describe_short_ones(int64_t long_enough, int64_t least) const {
    const int64_t dropped = whole_->document_count() - long_enough;
    if (dropped == 0) return "; data.min_length drops 0";
    int64_t first = 0;
    while (whole_->document_start(first + 1) - whole_->document_start(first) >= least) ++first;
    return fmt::format("; data.min_length drops {} (first: number {})", format_count(dropped),
                       format_count(first + 1));
  }

  // Its end is held out.
  void divide_only_document(int64_t index, Range tokens, const DocumentFilter& filter) {
    const int64_t held = std::llround(filter.valid_fraction * static_cast<double>(tokens.size()));
    if (held < filter.least_held_tokens || tokens.size() - held < filter.least_held_tokens) {
      refuse(
          "{}. data.valid_fraction = {} holds out the last {}, but each side needs data.seq_len + 1 = {}; "
          "change it, or give data.valid instead",
          whole_->description(), filter.valid_fraction, count_of(held, "token"), filter.least_held_tokens);
    }
    stretches_ = {{0, 0, index, filter.takes_held_out ? tokens.end - held : tokens.begin}};
    documents_ = 1;
    tokens_ = filter.takes_held_out ? held : tokens.size() - held;
    account_ += fmt::format("; data.valid_fraction holds out the last {}", count_of(held, "token"));
  }

  std::unique_ptr<io::Corpus> whole_;
  std::vector<Stretch> stretches_;
  int64_t documents_ = 0, tokens_ = 0;
  std::string account_;
};

}  // namespace

std::unique_ptr<io::Corpus> filter_documents(std::unique_ptr<io::Corpus> corpus,
                                             const DocumentFilter& filter) {
  if (filter.min_length == 0 && filter.valid_fraction == 0) return corpus;
  return std::make_unique<FilteredCorpus>(std::move(corpus), filter);
}

}  // namespace weft::data
