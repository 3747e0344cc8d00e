#include "io/tokens/formats.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace weft::io {
namespace {

struct LlmcKind {
  int32_t magic, version;
  int width;
};

constexpr LlmcKind kLlmcKinds[] = {{20240520, 1, 2}, {20240801, 7, 4}};

const LlmcKind* llmc_kind(const char* start, int64_t bytes) {
  if (bytes < 4) return nullptr;
  const auto* kind = std::ranges::find(kLlmcKinds, load_unaligned<int32_t>(start), &LlmcKind::magic);
  return kind == std::end(kLlmcKinds) ? nullptr : kind;
}

PlainTokens llmc_tokens(const MappedFile& file, const std::string& name) {
  constexpr int64_t kLlmcHeaderBytes = 1024;
  const LlmcKind* kind = llmc_kind(file.data(), file.size());
  if (kind == nullptr) refuse("{} does not begin with llm.c's magic, 20240520 or 20240801", name);
  if (file.size() < kLlmcHeaderBytes) refuse("{} is truncated inside its header", name);
  if (const auto version = load_unaligned<int32_t>(file.data(), 1); version != kind->version) {
    refuse("{} has version {}; llm.c's magic {} goes with version {}", name, version, kind->magic,
           kind->version);
  }
  // The header has room for only the low 32 bits of a larger count.
  const auto recorded = load_unaligned<uint32_t>(file.data(), 2);
  const int64_t bytes = file.size() - kLlmcHeaderBytes;
  if (bytes % kind->width != 0 || static_cast<uint32_t>(bytes / kind->width) != recorded) {
    refuse("{} is truncated or damaged: it has {} bytes, but the {} tokens in its header need {}", name,
           file.size(), recorded, kLlmcHeaderBytes + int64_t{recorded} * kind->width);
  }
  return {file.data() + kLlmcHeaderBytes, bytes / kind->width, kind->width};
}

class LlmcShard final : public PlainShard {
 public:
  LlmcShard(const fs::path& path, int64_t vocab_size, Rule rule) : PlainShard(path, vocab_size, rule) {
    tokens_ = llmc_tokens(map(path), name());
  }
  std::string_view format() const override { return "llm.c"; }
};

}  // namespace

bool has_llmc_magic(const fs::path& path) {
  const std::string magic = InputFile(path).read_up_to(0, 4);
  return llmc_kind(magic.data(), std::ssize(magic)) != nullptr;
}

std::optional<int32_t> llmc_delimiter(const fs::path& path, std::optional<int32_t> model_end_token) {
  constexpr int32_t kGpt2EndOfText = 50256, kLlama3BeginOfText = 128000, kLlama3Vocabulary = 128256;
  const WatchedFile file(path);
  const PlainTokens tokens = llmc_tokens(file.mapping(), path.string());
  if (!model_end_token) return tokens.width == 2 ? kGpt2EndOfText : kLlama3BeginOfText;
  if (tokens.count > 0 && tokens[0] == *model_end_token) return model_end_token;
  // For Llama 3, llm.c's scripts write the start token, which is none of the models' end tokens.
  const bool is_llama3 = *model_end_token >= kLlama3BeginOfText && *model_end_token < kLlama3Vocabulary;
  return is_llama3 ? kLlama3BeginOfText : *model_end_token;
}

std::unique_ptr<TokenShard> open_llmc(const fs::path& path, int64_t vocab_size,
                                      std::optional<int32_t> delimiter, bool continues) {
  return std::make_unique<LlmcShard>(
      path, vocab_size,
      PlainShard::Rule{.delimiter = delimiter, .delimiter_leads = true, .continues = continues});
}

}  // namespace weft::io
