#include "io/tokens/token_shard.hpp"

#include <algorithm>

#include "base/activity.hpp"
#include "base/error.hpp"
#include "base/json.hpp"
#include "base/strings.hpp"

namespace weft::io {

void blank_if_changed(std::span<int32_t> ids, std::span<uint8_t> marks) {
  if (!token_files_have_changed()) throw;
  std::ranges::fill(ids, 0);
  std::ranges::fill(marks, kNoLoss);
}

TokenShard::TokenShard(std::string name, int64_t vocab_size, std::string index_path)
    : index_path_(std::move(index_path)),
      name_(std::move(name)),
      vocab_size_(std::min<int64_t>(vocab_size, INT32_MAX)) {}

std::string TokenShard::description() const {
  std::string tokens = fmt::format("{}: {}", name_, count_of(token_count(), "token"));
  if (!has_index()) return tokens;
  return fmt::format("{} in {}", tokens,
                     count_of(document_count(), holds_conversations() ? "conversation" : "document"));
}

std::string TokenShard::identity() const {
  Digest digest;
  add_samples(digest, kSampleBlocks);
  return fmt::format("{} tokens, sampled hash {}", token_count(), digest.hex());
}

void TokenShard::read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const try {
  for (const WatchedFile& file : files_) file.note_read();
  WEFT_ASSERT(begin >= 0 && begin + std::ssize(ids) <= token_count() && ids.size() == marks.size());
  if (!ids.empty()) read_tokens(begin, ids, marks);
  for (int64_t i = 0; loss_mask_.size() > 0 && i < std::ssize(marks); ++i) {
    if (loss_mask_.data()[begin + i] == 0) marks[i] |= kNoLoss;
  }
} catch (const std::exception&) {
  blank_if_changed(ids, marks);
}

void TokenShard::add_facts(Json& facts) const {
  facts.set("format", format()).set("tokens", token_count());
  if (has_index()) facts.set("documents", document_count());
  if (loss_mask_.size() > 0) facts.set("loss_mask", true);
  if (!info_) return;
  facts.set("tokenizer", info_->tokenizer_name).set("conversations", info_->conversations);
  if (info_->end_of_turn) facts.set("end_of_turn", *info_->end_of_turn);
}

void TokenShard::add_samples(Digest& digest, int64_t blocks) const {
  constexpr int64_t kBlockBytes = 64 << 10;
  for (const WatchedFile& watched : files_) {
    const MappedFile& file = watched.mapping();
    digest.add(fmt::format("{} bytes:", file.size()));
    if (file.size() <= blocks * kBlockBytes) {
      digest.add(file.bytes());
      continue;
    }
    for (int64_t block = 0; block < blocks; ++block) {
      digest.add(file.bytes().substr((file.size() - kBlockBytes) * block / (blocks - 1), kBlockBytes));
    }
  }
}

MappedFile TokenShard::map(const fs::path& path) { return files_.emplace_back(path).mapping(); }

void TokenShard::open_loss_mask(const fs::path& path) {
  if (!is_file(path)) return;
  loss_mask_ = map(path);
  if (loss_mask_.size() != token_count()) {
    refuse("{} has {} for {}, but needs one for each; it is truncated, or belongs to other data",
           path.string(), count_of(loss_mask_.size(), "byte"), count_of(token_count(), "token"));
  }
}

void TokenShard::mark_indexed_documents(int64_t begin, std::span<uint8_t> marks) const {
  std::ranges::fill(marks, 0);
  for (int64_t document = document_at(begin); document < document_count(); ++document) {
    const int64_t start = document_start(document);
    if (start > document_start(document + 1)) {
      refuse("{} is damaged: document {} ends before it begins", index_path_, document);
    }
    if (start >= begin + std::ssize(marks)) break;
    if (start >= begin) marks[start - begin] = kStartsDocument;
  }
}

int64_t TokenShard::document_at(int64_t position) const {
  return last_starting_by(position, document_count(),
                          [this](int64_t document) { return document_start(document); });
}

void TokenShard::refuse_id(int64_t id, int64_t position) const {
  const std::string place =
      has_index() ? fmt::format("in document {}, both counted", document_at(position)) : "counted";
  refuse(
      "{}: token {} ({} from 0) has the id {}, outside the model's vocabulary of {}; use the model's own "
      "tokenizer. A trained model's vocabulary cannot grow; for fresh weights, edit the file that "
      "model.config names",
      name_, position, place, id, vocab_size_);
}

void PlainShard::read_tokens(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const {
  if (has_index()) mark_indexed_documents(begin, marks);
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    ids[i] = checked_id(tokens_[begin + i], begin + i);
    if (!has_index()) marks[i] = starts_at(begin + i) ? kStartsDocument : 0;
  }
}

bool PlainShard::starts_at(int64_t position) const {
  if (position == 0 && !(rule_.continues && rule_.delimiter_leads)) return true;
  return tokens_[rule_.delimiter_leads ? position : position - 1] == rule_.delimiter;
}

const std::vector<int64_t>& PlainShard::starts() const {
  std::call_once(scanned_, [this] {
    constexpr int64_t kTokensBetweenNotes = 1 << 20;
    for (int64_t position = 0; position < tokens_.count; ++position) {
      if (starts_at(position)) starts_.push_back(position);
      if (position % kTokensBetweenNotes == 0) note_progress();
    }
    starts_.push_back(tokens_.count);
  });
  return starts_;
}

}  // namespace weft::io
