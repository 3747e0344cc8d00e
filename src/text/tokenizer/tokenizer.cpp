// The two tokenizers, and their making from files.
#include "text/tokenizer/tokenizer.hpp"

#include <mutex>
#include <utility>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "text/tokenizer/bpe_rules.hpp"
#include "text/tokenizer/end_token.hpp"
#include "text/tokenizer/listed_tokens.hpp"
#include "text/tokenizer/tokenizer_class.hpp"
#include "text/tokenizer/tokenizer_files.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text {
namespace {

class ByteTokenizer final : public Tokenizer {
 public:
  ByteTokenizer() {
    Json vocab = Json::object();
    for (int byte = 0; byte < kEndId; ++byte) vocab.set(spell_byte(byte), byte);
    Json end = Json::object().set("id", kEndId).set("content", kEndText).set("special", true);
    for (const char* key : {"single_word", "lstrip", "rstrip", "normalized"}) end.set(key, false);
    Json byte_level = Json::object().set("type", "ByteLevel");
    for (const char* key : {"add_prefix_space", "trim_offsets", "use_regex"}) byte_level.set(key, false);

    Json rules = Json::object().set("version", "1.0").set("added_tokens", Json::array().push(end));
    rules.set("pre_tokenizer", byte_level).set("decoder", byte_level);
    rules.set("model", Json::object().set("type", "BPE").set("vocab", vocab).set("merges", Json::array()));
    Json config = Json::object().set("tokenizer_class", "PreTrainedTokenizerFast");
    config.set("eos_token", kEndText).set("clean_up_tokenization_spaces", false);
    files_ = {{kRulesFile, rules.dump(2) + "\n"}, {kTokenizerConfigFile, config.dump(2) + "\n"}};
  }

  // With the files that were saved beside its rules, such as a chat template.
  explicit ByteTokenizer(const TokenizerFiles& saved) : ByteTokenizer() {
    for (const auto& [name, content] : saved) files_[name] = content;
  }

  std::vector<int32_t> encode(std::string_view text, std::string_view /*origin*/) const override {
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    return {bytes, bytes + text.size()};
  }

  void encode_stream(const TextSource& source, std::string_view origin, int64_t /*first_byte*/,
                     const IdSink& sink) const override {
    for (std::string_view text = source(); !text.empty(); text = source()) sink(encode(text, origin));
  }

  std::vector<int32_t> encode_bare(std::string_view text, std::string_view origin) const override {
    return encode_with_offsets(text, origin).ids;
  }

  // Unlike `encode`, which takes the end token's text as bytes, this finds it, as the files say.
  IdsWithOffsets encode_with_offsets(std::string_view text, std::string_view /*origin*/) const override {
    IdsWithOffsets result;
    for (size_t at = 0; at < text.size();) {
      const bool is_end = text.substr(at).starts_with(kEndText);
      result.ids.push_back(is_end ? kEndId : static_cast<uint8_t>(text[at]));
      at += is_end ? kEndText.size() : 1;
      result.ends.push_back(at);
    }
    return result;
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::string bytes;
    for (const int32_t id : ids) {
      if (id >= 0 && id < kEndId) bytes += static_cast<char>(id);
      if (id == kEndId) bytes += kEndText;
    }
    return bytes;
  }

  std::string decode_start(std::span<const int32_t> ids) const override { return decode(ids); }

  std::optional<int32_t> id_of(std::string_view token) const override {
    if (token == kEndText) return kEndId;
    const std::optional<std::string> bytes = spelled_bytes(token);
    if (!bytes || bytes->size() != 1) return std::nullopt;
    return static_cast<uint8_t>((*bytes)[0]);
  }

  bool takes_any_bytes() const override { return true; }
  int64_t vocab_size() const override { return kEndId + 1; }
  std::optional<int32_t> end_token() const override { return kEndId; }
  const std::string& fingerprint() const override { return fingerprint_; }
  const TokenizerFiles& files() const override { return files_; }

 private:
  static constexpr int32_t kEndId = 256;
  static constexpr std::string_view kEndText = "<|endoftext|>";

  TokenizerFiles files_;
  std::string fingerprint_ = Digest().add("bytes").hex();
};

bool is_byte_tokenizer(const TokenizerFiles& files) {
  return files.at(kRulesFile) == ByteTokenizer().files().at(kRulesFile);
}

class BpeTokenizer final : public BpeRules {
 public:
  // `rules` is the parsed tokenizer.json of `files`, and `folder` their place, for messages.
  BpeTokenizer(TokenizerFiles files, const Json& rules, const fs::path& folder,
               std::vector<int64_t> end_hints, EndTokenRule settle_end)
      : BpeRules(rules),
        files_(std::move(files)),
        end_hints_(std::move(end_hints)),
        end_token_(settle_end(*this, end_hints_, folder, files_)),
        fingerprint_(Digest().add(files_.at(kRulesFile)).add(std::to_string(end_token_.value_or(-1))).hex()) {
  }

  std::optional<int32_t> end_token() const override { return end_token_; }
  const std::string& fingerprint() const override { return fingerprint_; }
  const TokenizerFiles& files() const override { return files_; }

  const Tokenizer& first_rules() const override {
    std::call_once(first_rules_made_, [&] { first_rules_ = make_first_rules(); });
    return first_rules_ ? *first_rules_ : *this;
  }

 private:
  // Null if that release refused the files, and so stored nothing under them.
  std::unique_ptr<const Tokenizer> make_first_rules() const {
    if (!has_revisions(files_)) return nullptr;
    TokenizerFiles first = first_contents(files_);
    if (!first.contains(kRulesFile)) return nullptr;
    if (is_byte_tokenizer(first)) return std::make_unique<ByteTokenizer>(first);
    try {
      const Json rules = parse_tokenizer_file(first, kRulesFile);
      return std::make_unique<BpeTokenizer>(std::move(first), rules, "", end_hints_, settle_first_end_token);
    } catch (const InputError&) {
      return nullptr;
    }
  }

  TokenizerFiles files_;
  std::vector<int64_t> end_hints_;
  std::optional<int32_t> end_token_;
  std::string fingerprint_;
  mutable std::once_flag first_rules_made_;
  mutable std::unique_ptr<const Tokenizer> first_rules_;
};

// Writes into the parsed tokenizer.json what the other files say. False if it says all that already.
bool revise_rules(Json& rules, TokenizerFiles& files, const fs::path& folder,
                  const std::optional<std::string>& model_type) {
  if (!rules["model"]["vocab"].is_object()) return false;  // Not BPE, which BpeRules will say.
  bool revised = model_type && follow_class(rules, files, folder, *model_type);
  revised |= add_listed_tokens(rules, files, folder);
  // These are left over from the last call before the tokenizer was saved.
  for (const char* key : {"truncation", "padding"}) {
    if (!rules.has(key)) continue;
    rules.set(key, Json());
    revised = true;
  }
  return revised;
}

std::shared_ptr<const Tokenizer> make_tokenizer(TokenizerFiles files, const fs::path& folder,
                                                const fs::path& rules_name, std::vector<int64_t> end_hints,
                                                const std::optional<std::string>& model_type) {
  // Later checkpoints record their end token. One of release e96c9fd was trained with that release's choice.
  const EndTokenRule settle_end =
      model_type || has_revisions(files) ? settle_end_token : settle_first_end_token;
  Json rules;
  if (files.contains(kRulesFile)) {
    rules = Json::parse(files.at(kRulesFile), (folder / rules_name).string());
    if (revise_rules(rules, files, folder, model_type)) revise_file(files, kRulesFile, rules);
  } else {
    revise_file(files, kRulesFile, rules_from_vocabulary(files, folder, model_type.value_or("")));
    rules = Json::parse(files.at(kRulesFile), (folder / "vocab.json and merges.txt").string());
  }
  if (is_byte_tokenizer(files)) return std::make_shared<ByteTokenizer>(files);
  return std::make_shared<BpeTokenizer>(std::move(files), rules, folder, std::move(end_hints), settle_end);
}

}  // namespace

std::shared_ptr<const Tokenizer> load_tokenizer(const fs::path& name,
                                                std::optional<int32_t> model_end_token) {
  if (name == "bytes") return std::make_shared<ByteTokenizer>();
  std::error_code absent;
  const bool is_folder = fs::is_directory(name, absent);
  const fs::path rules = is_folder ? name / kRulesFile : name;
  const fs::path folder = rules.parent_path();
  TokenizerFiles files = read_tokenizer_files(folder, rules.filename());
  if (is_folder ? !holds_vocabulary(files) : !files.contains(kRulesFile)) {
    if (is_folder && files.contains("tokenizer.model")) {
      refuse(
          "{} has SentencePiece's tokenizer.model but no tokenizer.json; write one with "
          "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
          name.string());
    }
    refuse("there is no tokenizer at {}; give a tokenizer.json, a folder that holds one, or \"bytes\"",
           rules.string());
  }
  const Json model =
      fs::exists(folder / "config.json", absent) ? io::read_json(folder / "config.json") : Json();
  std::vector<int64_t> hints = listed_end_ids(model);
  hints.push_back(model_end_token.value_or(-1));
  return make_tokenizer(std::move(files), folder, rules.filename(), std::move(hints),
                        model.get_string("model_type", ""));
}

std::shared_ptr<const Tokenizer> tokenizer_from_files(TokenizerFiles files, std::string_view origin,
                                                      std::optional<int32_t> model_end_token,
                                                      const std::optional<std::string>& model_type) {
  if (!holds_vocabulary(files)) refuse("{} holds no {}", origin, kRulesFile);
  return make_tokenizer(std::move(files), origin, kRulesFile, {model_end_token.value_or(-1)}, model_type);
}

}  // namespace weft::text
