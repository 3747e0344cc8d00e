// Telling from a path what kind of data it names, and the synthetic kind.
#include "io/corpus/corpus.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "core/random.hpp"
#include "core/range.hpp"
#include "core/text.hpp"
#include "io/corpus/token_files.hpp"
#include "io/corpus/token_shard.hpp"
#include "io/json.hpp"
#include "io/raw/token_cache.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;

class SyntheticCorpus final : public Corpus {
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
      marks[i] = (begin + i) % kDocumentTokens == 0 ? kStartsDocument : 0;
    }
  }

 private:
  static constexpr int64_t kDocumentTokens = 1000;

  int64_t vocab_size_;
  uint64_t seed_;
};

// Adds the files under `path`, in name order. `walked` ends loops of links.
void add_data_files(const fs::path& path, const std::string& pattern, std::set<fs::path>& walked,
                    std::vector<fs::path>& files) {
  std::error_code error;
  const fs::path folder = path.empty() ? "." : path;
  if (!walked.insert(fs::weakly_canonical(folder, error)).second) return;
  std::vector<fs::directory_entry> entries(fs::directory_iterator(folder, error), {});
  if (error) refuse("cannot list {}: {}", folder.string(), error.message());
  std::sort(entries.begin(), entries.end());
  for (const fs::directory_entry& entry : entries) {
    const fs::path name = entry.path().filename();
    if (fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) != 0) continue;
    if (!entry.is_directory(error)) {
      files.push_back(path / name);
    } else if (name.extension() != ".parts") {  // What an unfinished `weft tokenize` keeps.
      add_data_files(path / name, "*", walked, files);
    }
  }
}

// The files of a folder, or those that a name with `*` picks. Hidden ones are left out.
std::vector<fs::path> data_files(const fs::path& path) {
  std::set<fs::path> walked;
  std::vector<fs::path> files;
  std::error_code absent;
  if (fs::is_directory(path, absent)) {
    add_data_files(path, "*", walked, files);
  } else if (const std::string name = path.filename().string(); name.find('*') != std::string::npos) {
    add_data_files(path.parent_path(), name, walked, files);
  }
  return files;
}

std::unique_ptr<Corpus> open_text(const std::vector<fs::path>& files, const fs::path& name,
                                  const CorpusOptions& options) {
  const std::shared_ptr<const Tokenizer> tokenizer = options.tokenizer ? options.tokenizer() : nullptr;
  if (!tokenizer) {
    refuse("{} is raw text and needs a tokenizer; set data.tokenizer to a tokenizer.json or to \"bytes\"",
           name.string());
  }
  return open_cached_text(files, *tokenizer, options);
}

}  // namespace

int64_t Corpus::document_start(int64_t index) const {
  WEFT_ASSERT(document_count() == 1);
  return index == 0 ? 0 : token_count();
}

void Corpus::add_facts(Json& facts) const {
  facts.set("tokens", token_count()).set("documents", document_count());
}

bool holds_token_files(const fs::path& folder) { return !token_files_among(data_files(folder)).empty(); }

std::unique_ptr<Corpus> open_corpus(const fs::path& path, const CorpusOptions& options) {
  if (path == "synthetic") return std::make_unique<SyntheticCorpus>(options.vocab_size, options.seed);
  // A name may be both a file and a prefix. Saved runs rely on the prefix winning, except over a .txt.
  const bool is_txt = (path.extension() == ".txt" || path.extension() == ".TXT") && is_file(path);
  if (const auto file = find_token_file(path); file && !is_txt) return open_token_file(*file, options);
  if (is_raw_text(path) && is_file(path)) return open_text({path}, path, options);

  std::vector<fs::path> files = data_files(path);
  const std::vector<fs::path> token_files = token_files_among(files);
  std::erase_if(files, [](const fs::path& file) { return !is_raw_text(file); });
  if (!token_files.empty()) {
    // Text beside token files is most likely what they were made from.
    std::string remark =
        files.empty() ? ""
                      : fmt::format(" (and not from the {} there)", count_of(std::ssize(files), "text file"));
    return open_token_files(token_files, path, std::move(remark), options);
  }

  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status)) files = list_raw_files(path);  // Exactly what `weft tokenize` takes.
  if (!files.empty()) return open_text(files, path, options);

  std::string problem =
      fs::is_directory(status) ? "is a folder with no data" : "is not a kind of data that weft reads";
  if (error) problem = fmt::format("cannot be opened ({})", error.message());
  refuse(
      "{} {}; give a token file (.bin or .ds) or its prefix, a folder, a .jsonl, .json or .parquet file, a "
      ".txt file, or "
      "\"synthetic\"",
      path.string(), problem);
}

}  // namespace weft
