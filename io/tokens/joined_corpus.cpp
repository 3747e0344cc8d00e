// Many token files as one stream.
#include "io/tokens/formats.hpp"

#include <algorithm>

#include "base/activity.hpp"
#include "base/error.hpp"
#include "base/json.hpp"
#include "base/strings.hpp"

namespace weft::io {
namespace {

class JoinedCorpus final : public Corpus {
 public:
  JoinedCorpus(std::string name, std::vector<std::string> remarks, int64_t count, ShardOpener open,
               const std::function<void(TokenShard&)>& check, int64_t most_mapped)
      : name_(std::move(name)), open_(std::move(open)) {
    remarks_ = std::move(remarks);
    WEFT_ASSERT(count > 0 && most_mapped > 0);
    int64_t remarked = 0;
    for (int64_t index = 0; index < count; ++index) {
      std::shared_ptr<TokenShard> opened = open_(index, token_starts_.back() > 0);
      check(*opened);
      if (const std::vector<std::string>& said = opened->remarks(); !said.empty() && remarked++ == 0) {
        remarks_.insert(remarks_.end(), said.begin(), said.end());
      }
      token_starts_.push_back(token_starts_.back() + opened->token_count());
      has_index_ = has_index_ && opened->has_index();
      if (has_index_) document_starts_.push_back(document_starts_.back() + opened->document_count());
      if (index < most_mapped) mapped_.push_back(std::move(opened));
      note_progress();
    }
    if (remarked > 1) remarks_.push_back(fmt::format("likewise {}", count_of(remarked - 1, "more file")));
    info_ = first().info();
  }

  int64_t token_count() const override { return token_starts_.back(); }
  int64_t document_count() const override { return document_starts().back(); }

  int64_t document_start(int64_t index) const override {
    WEFT_ASSERT(index >= 0 && index <= document_count());
    if (index == document_count()) return token_count();
    const int64_t holder = shard_holding(index, document_starts_);
    return token_starts_[holder] + shard(holder)->document_start(index - document_starts_[holder]);
  }

  std::string description() const override {
    const std::string_view noun = holds_conversations() ? "conversation" : "document";
    const std::string documents = has_index_ ? " in " + count_of(document_count(), noun) : "";
    return fmt::format("{}: {}{}, from {}", name_, count_of(token_count(), "token"), documents,
                       count_of(shard_count(), fmt::format("{} file", first().format())));
  }

  // The shards share the samples, so a folder of one file is known as that file.
  std::string identity() const override {
    const int64_t blocks = std::max<int64_t>(2, TokenShard::kSampleBlocks / shard_count());
    Digest digest;
    for (int64_t index = 0; index < shard_count(); ++index) {
      shard(index)->add_samples(digest, blocks);
      note_progress();
    }
    return fmt::format("{} tokens, sampled hash {}", token_count(), digest.hex());
  }

  void read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const override try {
    WEFT_ASSERT(begin >= 0 && begin + std::ssize(ids) <= token_count() && ids.size() == marks.size());
    while (!ids.empty()) {
      const int64_t holder = shard_holding(begin, token_starts_);
      const int64_t count = std::min<int64_t>(std::ssize(ids), token_starts_[holder + 1] - begin);
      shard(holder)->read(begin - token_starts_[holder], ids.first(count), marks.first(count));
      begin += count;
      ids = ids.subspan(count);
      marks = marks.subspan(count);
    }
  } catch (const InputError&) {
    blank_if_changed(ids, marks);  // A shard could not be opened again.
  }

  void add_facts(Json& facts) const override {
    first().add_facts(facts);
    facts.set("tokens", token_count()).set("files", shard_count());
    has_index_ ? facts.set("documents", document_count()) : facts.erase("documents");
  }

 private:
  static int64_t shard_holding(int64_t number, const std::vector<int64_t>& starts) {
    return std::ranges::upper_bound(starts, number) - starts.begin() - 1;
  }

  int64_t shard_count() const { return std::ssize(token_starts_) - 1; }
  const TokenShard& first() const { return *mapped_.front(); }

  std::shared_ptr<const TokenShard> shard(int64_t index) const {
    if (index < std::ssize(mapped_)) return mapped_[index];
    const std::lock_guard lock(reopening_);
    if (index != reopened_index_) {
      std::shared_ptr<const TokenShard> opened = open_(index, token_starts_[index] > 0);
      if (opened->token_count() != token_starts_[index + 1] - token_starts_[index]) {
        refuse("{} changed while it was in use", opened->name());
      }
      reopened_ = std::move(opened);
      reopened_index_ = index;
    }
    return reopened_;
  }

  const std::vector<int64_t>& document_starts() const {
    std::call_once(counted_, [this] {
      for (int64_t index = std::ssize(document_starts_) - 1; index < shard_count(); ++index) {
        document_starts_.push_back(document_starts_.back() + shard(index)->document_count());
      }
    });
    return document_starts_;
  }

  std::string name_;
  ShardOpener open_;
  std::vector<std::shared_ptr<const TokenShard>> mapped_;
  bool has_index_ = true;
  // The tokens and the documents before each shard, and then in all. Shards with no index are counted late.
  std::vector<int64_t> token_starts_{0};
  mutable std::vector<int64_t> document_starts_{0};
  mutable std::once_flag counted_;
  mutable std::mutex reopening_;
  mutable std::shared_ptr<const TokenShard> reopened_;
  mutable int64_t reopened_index_ = -1;
};

}  // namespace

std::unique_ptr<Corpus> join_shards(std::string name, std::vector<std::string> remarks, int64_t count,
                                    ShardOpener open, const std::function<void(TokenShard&)>& check,
                                    int64_t most_mapped) {
  return std::make_unique<JoinedCorpus>(std::move(name), std::move(remarks), count, std::move(open), check,
                                        most_mapped);
}

}  // namespace weft::io
