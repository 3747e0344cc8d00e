// Telling from a path what kind of data it names, and the synthetic kind.
#include "data/open_corpus.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/range.hpp"
#include "data/records/file_choice.hpp"
#include "data/token_files.hpp"
#include "data/tokenize/token_cache.hpp"

namespace weft::data {
namespace {

class SyntheticCorpus final : public io::Corpus {
 public:
  SyntheticCorpus(int64_t vocab_size, uint64_t seed) : vocab_size_(vocab_size), seed_(seed) {
    WEFT_ASSERT(vocab_size > 0);
  }

  int64_t token_count() const override { return int64_t{1} << 48; }
  int64_t document_count() const override { return ceil_div(token_count(), kDocumentTokens); }
  int64_t document_start(int64_t index) const override {
    return std::min(index * kDocumentTokens, token_count());
  }
  std::string description() const override {
    return fmt::format("synthetic: random ids below {}", vocab_size_);
  }
  std::string identity() const override {
    return fmt::format("synthetic, {} ids, seed {}", vocab_size_, seed_);
  }

  void read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const override {
    WEFT_ASSERT(begin >= 0 && begin + std::ssize(ids) <= token_count() && ids.size() == marks.size());
    const uint64_t key = subkey(seed_, "synthetic tokens");
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      ids[i] = static_cast<int32_t>(subkey(key, begin + i) % vocab_size_);
      marks[i] = (begin + i) % kDocumentTokens == 0 ? io::kStartsDocument : 0;
    }
  }

 private:
  static constexpr int64_t kDocumentTokens = 1000;

  int64_t vocab_size_;
  uint64_t seed_;
};

std::unique_ptr<io::Corpus> open_raw_data(const fs::path& path, io::Listing listing,
                                          const CorpusOptions& options) {
  const std::shared_ptr<const text::Tokenizer> tokenizer = options.tokenizer ? options.tokenizer() : nullptr;
  if (tokenizer && options.keeps_first_rules) {
    if (auto old = open_first_rules_cache(listing.files, *tokenizer, options)) return old;
  }
  if (io::is_file(path)) {
    check_raw_file(path);
  } else {
    listing =
        choose_raw_files(path, std::move(listing), RecordShape(options.columns, options.may_lack_columns),
                         options.for_validation);
  }
  if (!tokenizer) {
    refuse("{} is raw text and needs a tokenizer; set data.tokenizer to a tokenizer.json or to \"bytes\"",
           path.string());
  }
  std::vector<std::string> remarks = listing.lines();
  if (!options.keeps_first_rules)
    return open_cached_text(listing.files, *tokenizer, options, std::move(remarks));
  const char* gone = "no tokens of the release that began this run are cached";
  remarks.push_back(fmt::format(
      "warning: {}; today's rules may give others, and then earlier losses do not compare", gone));
  try {
    return open_cached_text(listing.files, *tokenizer, options, std::move(remarks));
  } catch (const InputError& error) {
    refuse(
        "{}\nSince {}, the data is read by today's rules. Once it reads, train.allow_changes=true goes on.",
        error.what(), gone);
  }
}

std::unique_ptr<io::Corpus> open_token_folder(const fs::path& path, io::Listing listing,
                                              const CorpusOptions& options) {
  const std::vector<fs::path> token_files = token_files_among(listing.files);
  for (const fs::path& file : listing.files) {
    // Text beside token files is most likely what they were made from.
    if (!is_part_of_token_file(file, token_files)) listing.pass_over(file, "passed over beside token files");
  }
  return open_token_files(token_files, path, listing.lines(), options);
}

}  // namespace

bool holds_token_files(const fs::path& folder) {
  return !token_files_among(io::list_files(folder).files).empty();
}

std::unique_ptr<io::Corpus> open_corpus(const fs::path& path, const CorpusOptions& options) {
  if (path == "synthetic") return std::make_unique<SyntheticCorpus>(options.vocab_size, options.seed);
  // A name may be both a file and a prefix. Saved runs rely on the prefix winning, except over a .txt.
  const bool is_txt = (path.extension() == ".txt" || path.extension() == ".TXT") && io::is_file(path);
  if (const auto file = find_token_file(path); file && !is_txt) return open_token_file(*file, options);
  if (io::is_file(path)) return open_raw_data(path, {.files = {path}}, options);

  std::error_code error;
  if (!fs::is_directory(fs::status(path, error)) && !io::is_glob(path)) {
    refuse(
        "{} {}; give a token file (.bin or .ds) or its prefix, a file of text or records, a folder, a glob, "
        "or \"synthetic\"",
        path.string(),
        error ? fmt::format("cannot be opened ({})", error.message()) : "is a pipe or a device");
  }
  io::Listing listing = io::list_files(path);
  if (token_files_among(listing.files).empty()) return open_raw_data(path, std::move(listing), options);
  return open_token_folder(path, std::move(listing), options);
}

}  // namespace weft::data
