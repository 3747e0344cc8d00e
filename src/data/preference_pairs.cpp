#include "data/preference_pairs.hpp"

#include <algorithm>
#include <array>

#include "base/activity.hpp"
#include "base/digest.hpp"
#include "base/strings.hpp"
#include "data/records/exchanges.hpp"
#include "data/records/file_choice.hpp"
#include "data/records/raw_input.hpp"
#include "text/chat/chat_encoder.hpp"
#include "text/chat/message.hpp"

namespace weft::data {
namespace {

constexpr int64_t kMostPairTokens = int64_t{1} << 30;  // Each rank holds them all, at 5 bytes each.
constexpr auto kPairKeys =
    std::to_array<std::string_view>({"prompt", "chosen", "rejected", "system", "tools"});

using Answers = std::array<text::MaskedIds, 2>;

class PairEncoder {
 public:
  PairEncoder(const text::Tokenizer& tokenizer, const CorpusOptions& options)
      : tokenizer_(tokenizer), chat_(tokenizer, options.chat_template), options_(options) {
    for (const auto& [ours, theirs] : options.columns) {
      if (std::ranges::count(kPairKeys, ours) == 0)
        refuse("data.columns names {:.80}, but a pair has only prompt, chosen, rejected, system and tools",
               ours);
    }
  }

  const text::ChatEncoder& chat() const { return chat_; }

  // Returns whether it was a conversation.
  bool encode(Json record, Answers& answers, io::RecordRemarks& remarks) const {
    for (const auto& [ours, theirs] : options_.columns) {
      if (record.has(theirs)) move_key(record, theirs, ours);
    }
    for (const std::string& key : record.keys()) {
      if (record.has(key) && std::ranges::count(kPairKeys, key) == 0) io::remark_unused_key(remarks, key);
    }
    if (!record.has("chosen") || !record.has("rejected"))
      refuse("{}: DPO needs \"chosen\" and \"rejected\"; if they have other names here, give data.columns",
             record.where());
    if (const std::string_view other = first_key(record, kQuestionKeys);
        !record.has("prompt") && !other.empty())
      refuse(R"({0}: it has "{1}" but no "prompt"; if that is the prompt, give data.columns.prompt = "{1}")",
             record.where(), other);
    const std::array parts{with_messages_parsed(record["prompt"]), with_messages_parsed(record["chosen"]),
                           with_messages_parsed(record["rejected"])};
    const bool is_chat = !options_.chat_template.empty() || !record.get_string("system", "").empty() ||
                         std::ranges::any_of(parts, &Json::is_array);
    if (is_chat) {
      answers = conversations(record, parts, remarks);
    } else {
      answers = {plain(parts[0], parts[1]), plain(parts[0], parts[2])};
    }
    for (const text::MaskedIds& answer : answers) {
      if (!answer.ids.empty() && std::ranges::max(answer.ids) >= options_.vocab_size)
        refuse("{}: it has the token {}, but the model has only {} ids; use the model's own tokenizer",
               record.where(), std::ranges::max(answer.ids), options_.vocab_size);
    }
    return is_chat;
  }

 private:
  text::MaskedIds plain(const Json& prompt, const Json& answer) const {
    const std::string before = prompt.is_null() ? "" : prompt.as_string(), after = answer.as_string();
    for (const std::string& each : {before, after}) text::require_valid_text(each, answer.where());
    text::MaskedIds result{.ids = tokenizer_.encode(before)};
    result.loss_mask.resize(result.ids.size(), 0);
    std::ranges::copy(tokenizer_.encode_bare(after), std::back_inserter(result.ids));
    const std::optional<int32_t> end = tokenizer_.end_token();
    if (end && (after.empty() || result.ids.back() != *end)) result.ids.push_back(*end);
    result.loss_mask.resize(result.ids.size(), 1);
    return result;
  }

  // An answer that starts with the user's turn, or the system's, is the whole conversation.
  static std::vector<Json> messages_of(const Json& record, const Json& prompt, const Json& answer) {
    const auto listed = [](const Json& part, std::string_view role) {
      return part.is_string() ? std::vector{text::message_of(role, part)} : part.items();
    };
    const auto role_of = [](const Json& message) {
      io::RecordRemarks ignored;
      return text::role_of(text::read_message(message, ignored));
    };
    std::vector<Json> messages = answer.is_object() ? std::vector{answer} : listed(answer, "assistant");
    if (messages.empty() || role_of(messages.front()) == "assistant") {
      const std::vector<Json> before = listed(prompt, "user");
      messages.insert(messages.begin(), before.begin(), before.end());
    }
    if (!record.get_string("system", "").empty() && !messages.empty() &&
        role_of(messages.front()) != "system")
      messages.insert(messages.begin(), text::message_of("system", record["system"]));
    return messages;
  }

  Answers conversations(const Json& record, const std::array<Json, 3>& parts,
                        io::RecordRemarks& remarks) const {
    const std::array both{messages_of(record, parts[0], parts[1]), messages_of(record, parts[0], parts[2])};
    const auto encoded = [&](std::span<const Json> messages) {
      Json conversation = record;  // For its place in messages.
      for (const std::string& key : record.keys()) {
        if (key != "tools") conversation.erase(key);
      }
      return chat_.encode(conversation.set("messages", Json::array_of(messages)));
    };
    Answers answers{encoded(both[0]), encoded(both[1])};
    // The assistant's earlier turns are the same in both, and would cancel. They end before the first token
    // that differs.
    const std::vector<int32_t>& ids = answers[0].ids;
    int64_t shared = std::ranges::mismatch(ids, answers[1].ids).in1 - ids.begin();
    if (shared == std::ssize(ids))
      shared = std::find(answers[0].loss_mask.rbegin(), answers[0].loss_mask.rend(), 1).base() -
               answers[0].loss_mask.begin();
    while (shared > 0 && answers[0].loss_mask[shared - 1] != 0) --shared;
    for (text::MaskedIds& answer : answers) {
      std::fill_n(answer.loss_mask.begin(), shared, 0);
      for (const std::string& remark : answer.remarks) io::add_remark(remarks, remark);
    }
    return answers;
  }

  const text::Tokenizer& tokenizer_;
  text::ChatEncoder chat_;
  const CorpusOptions& options_;
};

class PairCorpus final : public io::Corpus {
 public:
  PairCorpus(const fs::path& path, const io::Listing& listing, const CorpusOptions& options,
             int64_t most_tokens, bool truncates)
      : name_(path), most_tokens_(most_tokens), truncates_(truncates) {
    const std::shared_ptr<const text::Tokenizer> tokenizer = options.tokenizer();
    if (!tokenizer)
      refuse("{} needs a tokenizer; set data.tokenizer to a tokenizer.json or to \"bytes\"", name_);
    const PairEncoder encoder(*tokenizer, options);
    info_ = {.conversations = true};
    remarks_ = listing.lines();
    for (const fs::path& each : listing.files)
      add_file(io::examine_file(each), encoder, options.skips_bad_records);
    for (const auto& [what, seen] : tallies_)
      add_remark(fmt::format("{}: {} (first: {})", count_of(seen.first, "record"), what, seen.second));
    if (document_count() > 0) return;
    refuse("{} has no pair that can be used{}", name_, remarks_.empty() ? "" : ": " + remarks_.back());
  }

  int64_t token_count() const override { return std::ssize(ids_); }
  int64_t document_count() const override { return std::ssize(starts_) - 1; }
  int64_t document_start(int64_t index) const override { return starts_[index]; }
  std::string description() const override {
    return fmt::format("{}: {} in {}", name_, count_of(token_count(), "token"),
                       count_of(document_count(), "pair"));
  }
  std::string identity() const override { return digest_.hex(); }
  void read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const override {
    std::copy_n(&ids_[begin], ids.size(), ids.begin());
    std::copy_n(&marks_[begin], marks.size(), marks.begin());
  }

 private:
  void add_file(const io::RawFile& file, const PairEncoder& encoder, bool skips_bad_records) {
    if (file.format() == io::RawFormat::text || file.is_pipe())
      refuse(
          "{} is no file of records; DPO reads prompt, chosen and rejected from JSON lines, JSON, Parquet, "
          "Arrow or CSV",
          file.name());
    const std::unique_ptr<io::RecordReader> reader = RawInput({file}, RecordShape()).open(0, true, {});
    while (const std::optional<io::Record> record = reader->next()) {
      Answers answers;
      io::RecordRemarks remarks;
      const auto use = [&](const Json& object) {
        if (!encoder.encode(object, answers, remarks) || info_->end_of_turn) return;
        info_->end_of_turn = encoder.chat().end_of_turn();
        info_->chat_template = encoder.chat().template_text();
      };
      try {
        skips_bad_records ? use(io::parse_record(*record)) : io::use_record(file, *record, use);
        add_pair(answers, remarks);
      } catch (const InputError&) {
        if (!skips_bad_records) throw;
        remarks = {"skipped as bad"};
      }
      if (token_count() > kMostPairTokens)
        refuse("{} has more than the {} tokens that DPO holds in memory; use a part of it", name_,
               format_count(kMostPairTokens));
      for (const std::string& remark : remarks) tally(remark, file, *record);
      note_progress();
    }
  }

  void tally(const std::string& remark, const io::RawFile& file, const io::Record& record) {
    constexpr size_t kMostKinds = 64;  // Keys may themselves be data.
    auto& [count, first] =
        tallies_[tallies_.size() < kMostKinds || tallies_.contains(remark) ? remark : "other remarks"];
    if (count++ > 0) return;
    io::RecordPlace place{0, record.line, record.counted_from, record.item};
    io::resolve_line(file, place);
    first = io::describe_place(file, place);
  }

  void add_pair(Answers& answers, io::RecordRemarks& remarks) {
    if (std::max(std::ssize(answers[0].ids), std::ssize(answers[1].ids)) > most_tokens_) {
      remarks.push_back(fmt::format("too long for data.seq_len = {}, and {}", most_tokens_ - 1,
                                    truncates_ ? "truncated" : "left out"));
      if (!truncates_) return;
    }
    for (auto& [ids, loss_mask, said] : answers) {
      ids.resize(std::min(std::ssize(ids), most_tokens_));
      loss_mask.resize(ids.size());
      if (ids.size() > 1 && std::count(loss_mask.begin() + 1, loss_mask.end(), 1) > 0) continue;
      remarks.emplace_back("an answer has no token to score, so the pair is left out");
      return;
    }
    if (answers[0].ids == answers[1].ids)
      remarks.emplace_back("both answers are the same, which teaches nothing");
    for (const auto& [ids, loss_mask, said] : answers) {
      ids_.insert(ids_.end(), ids.begin(), ids.end());
      marks_.push_back(io::kStartsDocument);
      for (size_t i = 1; i < ids.size(); ++i) marks_.push_back(loss_mask[i] != 0 ? 0 : io::kNoLoss);
    }
    const size_t first = starts_.back(), count = ids_.size() - first;
    digest_.add({reinterpret_cast<const char*>(&ids_[first]), count * sizeof(int32_t)})
        .add({reinterpret_cast<const char*>(&marks_[first]), count});
    starts_.push_back(token_count());
  }

  std::string name_;
  int64_t most_tokens_;
  bool truncates_;
  std::vector<int32_t> ids_;
  std::vector<uint8_t> marks_;
  std::vector<int64_t> starts_{0};
  Digest digest_;
  std::map<std::string, std::pair<int64_t, std::string>>
      tallies_;  // By remark: its count, and its first place.
};

}  // namespace

std::unique_ptr<io::Corpus> open_pairs(const fs::path& path, const CorpusOptions& options,
                                       int64_t most_tokens, bool truncates) {
  io::Listing listing{.files = {path}};
  if (path == "synthetic")
    refuse(R"(train.objective is "dpo", which needs real pairs, not "synthetic" data)");
  if (fs::is_directory(path) || io::is_glob(path)) {
    listing = io::list_files(path);
    const auto holds_no_records = [](const fs::path& file) {
      return io::raw_format(file).value_or(io::RawFormat::text) == io::RawFormat::text;
    };
    for (const fs::path& file : listing.files) {
      if (holds_no_records(file)) listing.pass_over(file, "passed over as holding no records");
    }
    std::erase_if(listing.files, holds_no_records);
    keep_one_split(listing, path, options.for_validation);
  }
  return std::make_unique<PairCorpus>(path, listing, options, most_tokens, truncates);
}

}  // namespace weft::data
