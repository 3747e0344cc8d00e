#include "data/tokenize/token_cache.hpp"

#include <sched.h>

#include <algorithm>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/strings.hpp"
#include "data/tokenize/cache_folder.hpp"
#include "data/tokenize/tokenize_job.hpp"
#include "io/tokens/formats.hpp"
#include "job/control_groups.hpp"
#include "text/chat/chat_encoder.hpp"

namespace weft::data {
namespace {

// Change this whenever the same text and tokenizer come to give other tokens.
constexpr std::string_view kCacheVersion = "2", kFirstCacheVersion = "1";

// The other ranks of this node only wait meanwhile, so this is more than the rank's share of the cores.
int usable_cpus() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof(cpus), &cpus) == 0
             ? static_cast<int>(std::clamp<int64_t>(job::control_group_limits().cpus, 1, CPU_COUNT(&cpus)))
             : 1;
}

std::vector<io::RawFile> examine_files(const std::vector<fs::path>& paths) {
  WEFT_ASSERT(!paths.empty());
  std::vector<io::RawFile> files;
  for (const fs::path& path : paths) {
    files.push_back(io::examine_file(path));
    if (files.back().is_pipe()) refuse("{} is a pipe; give it to `weft tokenize`", path.string());
  }
  return files;
}

std::string content_key(std::string_view version, const std::vector<io::RawFile>& files,
                        std::string_view settings) {
  Digest key;
  key.add(version);
  for (const io::RawFile& file : files) {
    key.add(fmt::format("{} {} {};", static_cast<int>(file.format()), io::has_packed_name(file.path),
                        hash_file(file.path)));
  }
  return key.add(settings).hex();
}

// Those that make the data's identity come first.
std::vector<std::string> token_suffixes(bool conversations) {
  if (conversations) return {".bin", ".idx", ".loss", ".info"};
  return {".bin", ".idx"};
}

// A cache entry has been hashed whole, so its identity need not rest on samples.
class CachedText final : public io::Corpus {
 public:
  CachedText(const fs::path& entry, const std::vector<fs::path>& files, int64_t vocab_size,
             std::vector<std::string> remarks, bool has_first_rules) {
    remarks_ = std::move(remarks);
    has_first_rules_ = has_first_rules;
    std::string name = files.front().string();
    if (files.size() > 1) name += fmt::format(" and {} more", files.size() - 1);
    tokens_ = io::open_megatron(entry, vocab_size, std::move(name));
    info_ = tokens_->info();
    const std::string sums = io::read_file(io::with_suffix(entry, ".sum"));
    hash_ = Digest().add(sums.substr(0, sums.find('\n'))).hex();
  }

  int64_t token_count() const override { return tokens_->token_count(); }
  int64_t document_count() const override { return tokens_->document_count(); }
  int64_t document_start(int64_t index) const override { return tokens_->document_start(index); }
  std::string description() const override { return tokens_->description(); }
  std::string identity() const override { return fmt::format("{} tokens, hash {}", token_count(), hash_); }
  void read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const override {
    tokens_->read(begin, ids, marks);
  }

 private:
  std::unique_ptr<io::Corpus> tokens_;
  std::string hash_;
};

bool first_release_read(const fs::path& path) {
  const std::string name = folded(path.filename().native());
  for (const char* format : {".txt", ".jsonl", ".ndjson", ".json", ".parquet"}) {
    for (const char* packing : {"", ".gz", ".zst", ".zstd"}) {
      if (name.ends_with(std::string(format) + packing)) return true;
    }
  }
  return false;
}

}  // namespace

std::unique_ptr<io::Corpus> open_cached_text(const std::vector<fs::path>& paths,
                                             const text::Tokenizer& tokenizer, const CorpusOptions& options,
                                             std::vector<std::string> remarks) {
  const EncodingSettings settings{RecordShape(options.columns, options.may_lack_columns),
                                  tokenizer.end_token(), options.chat_template, options.skips_bad_records};
  RawInput input(examine_files(paths), settings.shape);
  const RecordEncoder encoder(tokenizer, settings,
                              input.begins_with_conversation(settings.skips_bad_records));
  if (!encoder.conversations() && !tokenizer.end_token()) {
    refuse(
        "the tokenizer has no end token to put after {}; name an eos_token in tokenizer_config.json beside "
        "it",
        paths.front().string());
  }
  CacheRecipe recipe{std::string(kCacheVersion) + encoder.fingerprint(),
                     token_suffixes(encoder.conversations()),
                     [&] { return content_key(kCacheVersion, input.files(), encoder.fingerprint()); }};
  recipe.suffixes.emplace_back(".remarks");
  recipe.build = [&](const fs::path& prefix, const fs::path& parts) {
    TokenizeOutput output{.prefix = prefix, .parts = parts, .threads = usable_cpus()};
    if (encoder.conversations()) output.info = [&] { return format_token_info(encoder.info("the run's")); };
    const TokenizeTotals totals = tokenize_files(*job::make_solo_job(), input, encoder, output);
    io::write_atomically(io::with_suffix(prefix, ".remarks"), totals.remarks.format());
  };
  const fs::path entry = obtain_cache_entry(recipe, input.files());
  for (std::string& line : describe_remarks(
           io::Remarks::parse(io::read_file(io::with_suffix(entry, ".remarks"))), input.files())) {
    remarks.push_back(std::move(line));
  }
  return std::make_unique<CachedText>(entry, paths, options.vocab_size, std::move(remarks), false);
}

// These keys are those of release e96c9fd, and must never change.
std::unique_ptr<io::Corpus> open_first_rules_cache(std::vector<fs::path> paths,
                                                   const text::Tokenizer& tokenizer,
                                                   const CorpusOptions& options) {
  std::erase_if(paths, [](const fs::path& path) { return !first_release_read(path); });
  if (paths.empty()) return nullptr;
  const std::vector<io::RawFile> files = examine_files(paths);
  const bool begins_with_text = files[0].format() == io::RawFormat::text;
  for (const bool conversations : {false, true}) {
    if (conversations && begins_with_text) break;
    const std::string chat =
        conversations ? text::ChatEncoder(tokenizer, options.chat_template).first_rules_fingerprint()
                      : "text";
    const std::string settings = Digest()
                                     .add(fmt::format("1 {} {} {} text", tokenizer.first_rules_fingerprint(),
                                                      tokenizer.first_rules().end_token().value_or(-1), chat))
                                     .hex();
    const auto key = [&] {
      if (files.size() > 1 || !begins_with_text || io::has_packed_name(paths[0]))
        return content_key(kFirstCacheVersion, files, settings);
      return Digest()
          .add(kFirstCacheVersion)
          .add(hash_file(paths[0]))
          .add(tokenizer.first_rules_fingerprint())
          .hex();
    };
    const fs::path entry = obtain_cache_entry(
        {std::string(kFirstCacheVersion) + settings, token_suffixes(conversations), key}, files);
    if (entry.empty()) continue;
    const std::string remark = "these are the ids that an earlier release cached when the run began";
    return std::make_unique<CachedText>(entry, paths, options.vocab_size, std::vector{remark}, true);
  }
  return nullptr;
}

}  // namespace weft::data
