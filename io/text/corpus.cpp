// Telling from a path what kind of data it names, and the synthetic kind.
#include "io/text/corpus.hpp"

#include "core/error.hpp"
#include "core/random.hpp"
#include "core/range.hpp"
#include "io/text/megatron.hpp"
#include "io/text/token_cache.hpp"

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
  std::string description() const override {
    return fmt::format("synthetic: random ids below {}", vocab_size_);
  }
  std::string identity() const override {
    return fmt::format("synthetic, {} ids, seed {}", vocab_size_, seed_);
  }

  void read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> starts_document) const override {
    WEFT_ASSERT(begin >= 0 && begin + std::ssize(ids) <= token_count() &&
                ids.size() == starts_document.size());
    const uint64_t key = subkey(seed_, "synthetic tokens");
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      ids[i] = static_cast<int32_t>(subkey(key, begin + i) % vocab_size_);
      starts_document[i] = (begin + i) % kDocumentTokens == 0 ? 1 : 0;
    }
  }

 private:
  static constexpr int64_t kDocumentTokens = 1000;

  int64_t vocab_size_;
  uint64_t seed_;
};

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool has_token_file(const fs::path& prefix) {
  return is_file(with_suffix(prefix, ".bin")) || is_file(with_suffix(prefix, ".idx"));
}

std::unique_ptr<Corpus> open_token_file(const fs::path& prefix, int64_t vocab_size) {
  for (const char* suffix : {".bin", ".idx"}) {
    if (is_file(with_suffix(prefix, suffix))) continue;
    refuse("{}{} is missing; a Megatron token file is a .bin and an .idx side by side", prefix.string(),
           suffix);
  }
  return open_megatron(prefix, vocab_size, with_suffix(prefix, ".bin").string());
}

std::unique_ptr<Corpus> open_text(const fs::path& path, const CorpusOptions& options) {
  const std::shared_ptr<const Tokenizer> tokenizer = options.tokenizer ? options.tokenizer() : nullptr;
  if (!tokenizer) {
    refuse("{} is raw text and needs a tokenizer; set data.tokenizer to a tokenizer.json or to \"bytes\"",
           path.string());
  }
  return open_cached_text(path, *tokenizer, options.vocab_size);
}

}  // namespace

std::unique_ptr<Corpus> open_corpus(const fs::path& path, const CorpusOptions& options) {
  if (path == "synthetic") return std::make_unique<SyntheticCorpus>(options.vocab_size, options.seed);
  const fs::path extension = path.extension();
  if ((extension == ".txt" || extension == ".TXT") && is_file(path)) return open_text(path, options);
  if (has_token_file(path)) return open_token_file(path, options.vocab_size);
  const fs::path prefix = fs::path(path).replace_extension();
  if ((extension == ".bin" || extension == ".idx") && has_token_file(prefix)) {
    return open_token_file(prefix, options.vocab_size);
  }

  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  std::string problem = fs::is_directory(status) ? "is a folder" : "is not a kind of data that weft reads";
  if (error) problem = fmt::format("cannot be opened ({})", error.message());
  refuse("{} {}; give a Megatron token file (its prefix, .bin or .idx), a .txt file, or \"synthetic\"",
         path.string(), problem);
}

}  // namespace weft
