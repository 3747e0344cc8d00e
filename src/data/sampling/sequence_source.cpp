#include "data/sampling/sequence_source.hpp"

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "base/strings.hpp"

namespace weft::data {

SequenceSource::SequenceSource(std::unique_ptr<io::Corpus> corpus, int64_t seq_len,
                               bool keeps_documents_apart, bool truncates, bool are_pairs)
    : corpus_(std::move(corpus)),
      seq_len_(seq_len),
      keeps_documents_apart_(keeps_documents_apart || corpus_->holds_conversations()),
      truncates_(truncates),
      are_pairs_(are_pairs) {
  if (are_pairs) return;
  if (!corpus_->holds_conversations()) {
    if (corpus_->token_count() > seq_len) return;
    refuse("{}. One sequence needs data.seq_len + 1 = {}; use more text or a smaller data.seq_len",
           corpus_->description(), seq_len + 1);
  }
  const Packing::Counts& counts = packing_.emplace(*corpus_, seq_len + 1, truncates).counts();
  if (counts.packed > 0) return;
  if (counts.too_long == 0) {
    refuse("{}. No conversation has a token to score; each needs an answer of the assistant",
           corpus_->description());
  }
  refuse(
      "{}. No conversation can be used: {} too long for data.seq_len = {}{}; data.seq_len = {} fits them "
      "all{}",
      corpus_->description(), format_count(counts.too_long), seq_len,
      counts.without_loss > 0 ? fmt::format(", and {} with no loss token", format_count(counts.without_loss))
                              : "",
      counts.longest - 1, truncates ? "" : ", and data.too_long = \"truncate\" cuts them");
}

double SequenceSource::fill() const {
  if (!packing_) return 1;
  return static_cast<double>(packing_->counts().packed_tokens - sequences()) /
         static_cast<double>(sequences() * seq_len_);
}

SequenceSource::Marked SequenceSource::read(int64_t place) const {
  const Range cut = are_pairs_ ? Range{corpus_->document_start(place), corpus_->document_start(place + 1)}
                               : Range{0, seq_len_ + 1}.shifted(place * seq_len_);
  Marked tokens;
  for (const Range piece : packing_ ? packing_->sequence(place) : std::span(&cut, 1)) {
    tokens.ids.resize(tokens.ids.size() + piece.size());
    tokens.marks.resize(tokens.ids.size());
    corpus_->read(piece.begin, std::span(tokens.ids).last(piece.size()),
                  std::span(tokens.marks).last(piece.size()));
  }
  return tokens;
}

model::Sequence SequenceSource::sequence(int64_t place) const {
  model::Sequence sequence = as_one_text(place);
  if (!are_pairs_) return sequence;
  // It has no target, and might have no position.
  const int32_t last_chosen = --sequence.document_starts.back();
  sequence.ids.erase(sequence.ids.begin() + last_chosen);
  sequence.targets.erase(sequence.targets.begin() + last_chosen);
  return sequence;
}

model::Sequence SequenceSource::as_one_text(int64_t place) const {
  const auto [ids, marks] = read(place);
  model::Sequence sequence{.ids = {ids.begin(), ids.end() - 1}, .targets = {ids.begin() + 1, ids.end()}};
  const auto length = static_cast<int32_t>(sequence.ids.size());
  for (int32_t offset = 1; offset <= length; ++offset) {
    const bool restarts = keeps_documents_apart_ && (marks[offset] & io::kStartsDocument) != 0;
    if (restarts || (marks[offset] & io::kNoLoss) != 0) sequence.targets[offset - 1] = model::kIgnoreIndex;
    if (restarts && offset < length) sequence.document_starts.push_back(offset);
  }
  return sequence;
}

std::string SequenceSource::contents(int64_t place) const {
  if (are_pairs_)
    return fmt::format("pair {}, chosen and then rejected", corpus_->unfiltered_index(place) + 1);
  if (!packing_) return fmt::format("tokens {} to {}", place * seq_len_, (place + 1) * seq_len_);
  std::vector<int64_t> lengths;
  for (const Range conversation : packing_->sequence(place)) lengths.push_back(conversation.size());
  return fmt::format("{} conversation{} of {} tokens", lengths.size(), lengths.size() == 1 ? "" : "s",
                     fmt::join(lengths, " + "));
}

std::string SequenceSource::packing_report() const {
  if (!packing_) return {};
  const Packing::Counts& counts = packing_->counts();
  std::string report = fmt::format("{} packed into {}, {:.1f}% full", count_of(counts.packed, "conversation"),
                                   count_of(sequences(), "sequence"), 100 * fill());
  if (counts.too_long > 0) {
    report += fmt::format("; {} too long and {} (first: number {}; data.seq_len = {} fits all)",
                          format_count(counts.too_long), truncates_ ? "truncated" : "left out",
                          format_count(counts.first_too_long + 1), counts.longest - 1);
  }
  if (counts.without_loss > 0) {
    report += fmt::format("; {} with no loss token left out (first: number {})",
                          format_count(counts.without_loss), format_count(counts.first_without_loss + 1));
  }
  return report;
}

}  // namespace weft::data
