#include "data/token_files.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "data/tokenizer_fit.hpp"
#include "io/tokens/formats.hpp"

namespace weft::data {
namespace {

// By the name alone.
std::optional<fs::path> token_file_named(fs::path path) {
  const std::string name = path.filename().string();
  if (name.ends_with(".bin") || name.ends_with(".ds")) return path;
  if (name.ends_with(".idx")) return path.replace_extension(".bin");
  if (name.ends_with(".bin.meta") || name.ends_with(".ds.index")) return path.replace_extension();
  return {};
}

enum class TokenFormat : uint8_t { megatron, internevo, llmc, datatrove };

TokenFormat format_of(const fs::path& file) {
  if (!io::is_file(file)) refuse("{} is missing, though its index is there", file.string());
  if (file.extension() == ".ds") return TokenFormat::datatrove;
  const fs::path index = fs::path(file).replace_extension(".idx");
  if (io::is_file(index)) return TokenFormat::megatron;
  if (io::is_file(io::with_suffix(file, ".meta"))) return TokenFormat::internevo;
  if (io::has_llmc_magic(file)) return TokenFormat::llmc;
  refuse(
      "{0} is missing; {1} needs that (Megatron), or {1}.meta (InternEvo), or must begin with llm.c's magic, "
      "20240520 or 20240801",
      index.string(), file.string());
}

io::ShardOpener opener_of(const std::vector<fs::path>& files, const CorpusOptions& options) {
  std::optional<int32_t> delimiter = options.delimiter;
  if (format_of(files.front()) == TokenFormat::llmc) delimiter = io::llmc_delimiter(files.front(), delimiter);
  return [files, delimiter, vocab_size = options.vocab_size](int64_t index, bool continues) {
    const fs::path& file = files[index];
    const TokenFormat format = format_of(file);
    if (format == TokenFormat::llmc) return io::open_llmc(file, vocab_size, delimiter, continues);
    if (format == TokenFormat::datatrove) return io::open_datatrove(file, vocab_size, delimiter);
    if (format == TokenFormat::internevo) return io::open_internevo(file, vocab_size);
    return io::open_megatron(fs::path(file).replace_extension(), vocab_size, file.string());
  };
}

// Null if the model has none, or one that weft cannot run. Token files are the way to train such a model.
std::shared_ptr<const text::Tokenizer> known_tokenizer(const CorpusOptions& options) {
  try {
    return options.tokenizer ? options.tokenizer() : nullptr;
  } catch (const InputError&) {
    return nullptr;
  }
}

// Refuses a shard that does not go with the run, or with the shards before it.
class ShardCheck {
 public:
  explicit ShardCheck(const CorpusOptions& options) : options_(&options) {}

  void operator()(io::TokenShard& shard) {
    check_kind(shard);
    if (const std::optional<io::TokenFileInfo>& info = shard.info()) check_tokenizer(*info, shard);
  }

 private:
  void check_kind(const io::TokenShard& shard) {
    std::string kind = fmt::format("in {}'s format", shard.format());
    if (shard.holds_conversations()) {
      kind = fmt::format("conversations whose turns end with id {}", shard.end_of_turn().value_or(-1));
    }
    if (first_name_.empty()) {
      first_name_ = shard.name();
      first_kind_ = kind;
    }
    if (kind == first_kind_) return;
    refuse("{} is {} but {} is {}; keep one kind in a folder, or list them as separate sources", first_name_,
           first_kind_, shard.name(), kind);
  }

  void check_tokenizer(const io::TokenFileInfo& info, io::TokenShard& shard) {
    const std::string& name = shard.name();
    if (!seen_.insert(info.tokenizer).second) return;
    if (const std::shared_ptr<const text::Tokenizer> tokenizer = known_tokenizer(*options_)) {
      const TokenizerFit fit = fit_of(info, *tokenizer);
      if (fit == TokenizerFit::first_rules) {
        shard.add_remark(fmt::format(
            "warning: {} was made by an earlier weft, which read the tokenizer's folder otherwise, so some "
            "of its ids may not be those that the model is served with; run weft tokenize again",
            name));
      }
      if (fit != TokenizerFit::other) return;
      refuse(
          "{} was made with the tokenizer {}, and this run's tokenizer gives other ids; run weft tokenize "
          "again with the model's tokenizer, or set data.tokenizer to the file's if the model is new",
          name, info.tokenizer_name);
    }
    if (recorded_name_.empty()) {
      recorded_name_ = name;
      recorded_vocabulary_ = info.vocabulary;
    }
    if (info.vocabulary == recorded_vocabulary_) return;
    refuse("{} and {} were made with different tokenizers; run weft tokenize again with one", recorded_name_,
           name);
  }

  const CorpusOptions* options_;
  std::string first_name_, first_kind_;
  std::string recorded_name_, recorded_vocabulary_;  // Of the first shard that records a tokenizer.
  std::set<std::string> seen_;
};

// llm.c's scripts write both splits to one folder. Joining them would train on the validation data.
void check_one_split(const std::vector<fs::path>& files, const fs::path& name) {
  const auto any_named = [&](const char* part) {
    return std::ranges::any_of(
        files, [&](const fs::path& file) { return contains(file.filename().native(), part); });
  };
  if (!any_named("_train") || !any_named("_val") || !fs::is_directory(name)) return;
  refuse("{} holds llm.c's training and validation files; pick one kind, with \"{}\" or \"{}\"",
         name.string(), (name / "*_train*").string(), (name / "*_val*").string());
}

}  // namespace

std::optional<fs::path> find_token_file(const fs::path& path) {
  for (const char* suffix : {".bin", ".idx", "", ".ds", ".bin.meta", ".ds.index"}) {
    const fs::path candidate = io::with_suffix(path, suffix);
    if (std::optional<fs::path> file = token_file_named(candidate); file && io::is_file(candidate))
      return file;
  }
  // One half of a Megatron pair, of which only the other exists.
  std::optional<fs::path> file = token_file_named(path);
  if (file && (io::is_file(*file) || io::is_file(fs::path(*file).replace_extension(".idx")))) return file;
  return {};
}

std::vector<fs::path> token_files_among(const std::vector<fs::path>& files) {
  std::set<std::string> found;
  for (const fs::path& path : files) {
    if (const std::optional<fs::path> file = token_file_named(path)) found.insert(file->string());
  }
  return {found.begin(), found.end()};
}

bool is_part_of_token_file(const fs::path& file, const std::vector<fs::path>& token_files) {
  const std::string suffix = file.extension();
  if (token_file_named(file)) return true;
  if (suffix != ".info" && suffix != ".loss" && suffix != ".metadata") return false;
  const auto is_listed = [&](const char* instead) {
    return std::ranges::binary_search(token_files, fs::path(file).replace_extension(instead).native(), {},
                                      &fs::path::native);
  };
  return is_listed(".bin") || is_listed("");
}

std::unique_ptr<io::Corpus> open_token_file(const fs::path& file, const CorpusOptions& options) {
  std::unique_ptr<io::TokenShard> shard = opener_of({file}, options)(0, false);
  ShardCheck check(options);
  check(*shard);
  return shard;
}

std::unique_ptr<io::Corpus> open_token_files(const std::vector<fs::path>& files, const fs::path& name,
                                             std::vector<std::string> remarks, const CorpusOptions& options) {
  if (format_of(files.front()) == TokenFormat::llmc) check_one_split(files, name);
  return join_shards(name.string(), std::move(remarks), std::ssize(files), opener_of(files, options),
                     ShardCheck(options));
}

}  // namespace weft::data
