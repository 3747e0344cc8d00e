#include "text/tokenizer/tokenizer_class.hpp"

#include <algorithm>
#include <set>
#include <sstream>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/tokenizer/listed_tokens.hpp"
#include "text/tokenizer/step.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace weft::text {
namespace {

// `literal` takes tokenizer.json as it is.
enum class TokenizerClass : uint8_t { literal, llama, gpt2, qwen2, qwen3_5, other };

constexpr std::string_view kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|)"
    R"(\s+(?!\S)|\s+)";
// Combining marks stay with their letters.
constexpr std::string_view kQwen35Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

bool is_qwen_class(TokenizerClass kind) {
  return kind == TokenizerClass::qwen2 || kind == TokenizerClass::qwen3_5;
}

bool is_byte_level_class(TokenizerClass kind) { return kind == TokenizerClass::gpt2 || is_qwen_class(kind); }

TokenizerClass class_of(const Json& settings, std::string_view model_type) {
  // These types overrule the name.
  if (is_among(model_type,
               {"deepseek_v3", "glm4_moe", "granite", "mistral", "mixtral", "olmo2", "olmo3", "phi3"}))
    return TokenizerClass::literal;
  if (model_type == "qwen2") return TokenizerClass::qwen2;
  if (model_type.starts_with("qwen3_5")) return TokenizerClass::qwen3_5;
  std::string name = settings.get_string("tokenizer_class", "");
  if (name.ends_with("Fast")) name.resize(name.size() - std::string_view("Fast").size());
  if (name == "LlamaTokenizer") return TokenizerClass::llama;
  if (name == "GPT2Tokenizer" || (name.empty() && model_type == "gpt2")) return TokenizerClass::gpt2;
  if (name == "Qwen2Tokenizer" || (name.empty() && model_type.starts_with("qwen")))
    return TokenizerClass::qwen2;
  if (name == "Qwen3_5Tokenizer") return TokenizerClass::qwen3_5;
  const bool is_literal = name.empty() || name == "PreTrainedTokenizer" || name == "TokenizersBackend";
  return is_literal ? TokenizerClass::literal : TokenizerClass::other;
}

std::vector<std::pair<std::string, std::string>> default_tokens(TokenizerClass kind) {
  constexpr const char* kEnd = "<|endoftext|>";
  if (kind == TokenizerClass::llama)
    return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  if (kind == TokenizerClass::gpt2) return {{"bos_token", kEnd}, {"eos_token", kEnd}, {"unk_token", kEnd}};
  if (is_qwen_class(kind)) return {{"eos_token", kEnd}, {"unk_token", kEnd}, {"pad_token", kEnd}};
  return {};
}

Json step_of_type(std::string_view type) { return Json::object().set("type", type); }

Json byte_level_step(bool adds_space, bool cuts_words) {
  return step_of_type("ByteLevel")
      .set("add_prefix_space", adds_space)
      .set("trim_offsets", true)
      .set("use_regex", cuts_words);
}

// The normalizer, pre-tokenizer and decoder that one of the known classes builds.
Json class_steps(TokenizerClass kind, const Json& settings) {
  const bool adds_space = settings.get_bool("add_prefix_space", kind == TokenizerClass::llama);
  Json steps = Json::object().set("normalizer", Json());
  if (kind == TokenizerClass::llama) {
    const char* scheme = !adds_space ? "never" : settings.get_bool("legacy", false) ? "always" : "first";
    steps.set(
        "pre_tokenizer",
        step_of_type("Metaspace").set("replacement", "▁").set("prepend_scheme", scheme).set("split", false));
    Json decoders = Json::array();
    decoders.push(
        step_of_type("Replace").set("pattern", Json::object().set("String", "▁")).set("content", " "));
    decoders.push(step_of_type("ByteFallback")).push(step_of_type("Fuse"));
    if (adds_space) decoders.push(step_of_type("Strip").set("content", " ").set("start", 1).set("stop", 0));
    return steps.set("decoder", step_of_type("Sequence").set("decoders", decoders));
  }
  steps.set("decoder", byte_level_step(true, true));
  if (kind == TokenizerClass::gpt2) return steps.set("pre_tokenizer", byte_level_step(adds_space, true));
  const std::string_view words = kind == TokenizerClass::qwen2 ? kQwenWords : kQwen35Words;
  Json split = step_of_type("Split").set("pattern", Json::object().set("Regex", words));
  split.set("behavior", "Isolated").set("invert", false);
  const Json both = Json::array().push(split).push(byte_level_step(adds_space, false));
  return steps.set("normalizer", step_of_type("NFC"))
      .set("pre_tokenizer", step_of_type("Sequence").set("pretokenizers", both));
}

// The steps before the model, in a form that is equal where they cut text alike.
std::vector<Json> cutting_steps(const Json& rules) {
  std::vector<Json> steps = sequence_members(rules["normalizer"], "normalizers");
  for (const Json& step : sequence_members(rules["pre_tokenizer"], "pretokenizers")) {
    steps.push_back(step["type"] == Json("ByteLevel")
                        ? byte_level_step(step.get_bool("add_prefix_space"), step.get_bool("use_regex", true))
                        : step);
  }
  return steps;
}

// Whether the file differs from the class in no more than where it puts a space before a text.
bool is_of_class(const Json& rules, TokenizerClass kind) {
  const std::vector<Json> steps = cutting_steps(rules);
  if (kind == TokenizerClass::llama) {
    const auto only_marks_spaces = [](const Json& step) {
      return step["prepend"] == Json("▁") || step["content"] == Json("▁") || step["replacement"] == Json("▁");
    };
    return rules["model"].get_bool("byte_fallback", false) && !steps.empty() &&
           std::ranges::all_of(steps, only_marks_spaces);
  }
  const auto matches = [&](bool adds_space) {
    return steps == cutting_steps(class_steps(kind, Json::object().set("add_prefix_space", adds_space)));
  };
  return is_byte_level_class(kind) && (matches(false) || matches(true));
}

// Whether `add_prefix_space` says otherwise than a file whose vocabulary suits the class.
bool overrules_prefix(const Json& settings, const Json& rules, TokenizerClass kind) {
  const bool is_byte_level = has_byte_level(rules["pre_tokenizer"]);
  const bool suits = kind == TokenizerClass::llama
                         ? !is_byte_level && rules["model"].get_bool("byte_fallback", false)
                         : is_byte_level && is_byte_level_class(kind);
  if (!suits || !settings.has("add_prefix_space")) return false;
  const auto adds_space = [](const Json& step) {
    if (step["type"] == Json("Metaspace")) return Metaspace(step).prefix.has_value();
    return step["type"] == Json("Prepend") || step["add_prefix_space"] == Json(true);
  };
  return settings.get_bool("add_prefix_space") != std::ranges::any_of(cutting_steps(rules), adds_space);
}

bool class_gives_same_ids(TokenizerClass kind, const Json& rules, const Json& settings) {
  if (kind == TokenizerClass::literal) return true;
  if (!is_of_class(rules, kind) || cutting_steps(rules) != cutting_steps(class_steps(kind, settings)) ||
      rules["model"].get_bool("ignore_merges", false)) {
    return false;
  }
  std::set<std::string> added;
  for (const Json& entry : rules["added_tokens"].items()) added.insert(token_content(entry));
  for (const auto& [key, content] : default_tokens(kind)) {
    if (!settings.has(key) && !settings.has_null(key) && !added.contains(content)) return false;
  }
  // Where there is this list, a class knows no other added tokens.
  const Json listed = settings["added_tokens_decoder"];
  for (const std::string& id : listed.keys()) added.erase(token_content(listed[id]));
  return listed.is_null() || added.empty();
}

// What `add_bos_token` and `add_eos_token` ask for.
Json framing_processor(const Json& rules, const Json& settings) {
  Json single = Json::array();
  Json tokens = Json::object();
  const auto push = [&](const char* kind, const std::string& id) {
    single.push(Json::object().set(kind, Json::object().set("id", id).set("type_id", 0)));
  };
  const auto frame = [&](const std::string& key) {
    if (!settings.get_bool("add_" + key, false) || !settings.has(key)) return;
    const std::string content = token_content(settings[key]);
    push("SpecialToken", content);
    Json token = Json::object().set("id", content).set("tokens", Json::array().push(content));
    tokens.set(content, token.set("ids", Json::array().push(id_in_rules(rules, content).value_or(-1))));
  };
  frame("bos_token");
  push("Sequence", "A");
  frame("eos_token");
  const Json first = single;
  push("Sequence", "B");
  return step_of_type("TemplateProcessing")
      .set("single", first)
      .set("pair", single)
      .set("special_tokens", tokens);
}

// Whether the post-processor puts a token before a text, and whether after it.
std::pair<bool, bool> framing_of(const Json& rules) {
  for (const Json& processor : sequence_members(rules["post_processor"], "processors")) {
    if (const std::vector<Json> single = processor["single"].items(); !single.empty())
      return {single.front().has("SpecialToken"), single.back().has("SpecialToken")};
  }
  return {false, false};
}

// `gets_all`: also those that the vocabulary lacks, which then get new ids.
void name_default_tokens(TokenizerClass kind, const Json& rules, bool gets_all, TokenizerFiles& files,
                         const fs::path& folder) {
  const Json settings = token_settings(files, folder);
  const Json before = parse_tokenizer_file(files, kTokenizerConfigFile, folder);
  Json config = before;
  for (const auto& [key, content] : default_tokens(kind)) {
    if (!settings.has(key) && !settings.has_null(key) && (gets_all || id_in_rules(rules, content)))
      config.set(key, content);
  }
  if (config != before) revise_file(files, kTokenizerConfigFile, config);
}

}  // namespace

Json rules_from_vocabulary(TokenizerFiles& files, const fs::path& folder, std::string_view model_type) {
  const Json settings = token_settings(files, folder);
  TokenizerClass kind = class_of(settings, model_type);
  // There is no tokenizer.json to take as it is, so the name counts after all.
  if (kind == TokenizerClass::literal) kind = class_of(settings, "gpt2");
  if (!is_byte_level_class(kind)) {
    refuse(
        "{} has no tokenizer.json, and weft reads vocab.json and merges.txt only for GPT2Tokenizer, "
        "Qwen2Tokenizer and Qwen3_5Tokenizer; write one with "
        "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
        folder.string());
  }
  Json merges = Json::array();
  std::istringstream lines(files.at(kMergesFile));
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty() && !line.starts_with("#version")) merges.push(line);
  }
  Json rules = class_steps(kind, settings).set("version", "1.0").set("added_tokens", Json::array());
  rules.set("model", step_of_type("BPE")
                         .set("vocab", parse_tokenizer_file(files, kVocabularyFile, folder))
                         .set("merges", merges));
  name_default_tokens(kind, rules, true, files, folder);
  add_listed_tokens(rules, files, folder);
  return rules.set("post_processor", framing_processor(rules, token_settings(files, folder)));
}

bool follow_class(Json& rules, TokenizerFiles& files, const fs::path& folder, std::string_view model_type) {
  const Json settings = token_settings(files, folder);
  const TokenizerClass kind = class_of(settings, model_type);
  name_default_tokens(kind, rules, false, files, folder);
  // The file's further steps go then, as in `transformers`: after `Digits`, each digit would get a space.
  if (!overrules_prefix(settings, rules, kind) &&
      (kind != TokenizerClass::llama || !is_of_class(rules, kind)))
    return false;
  const Json steps = class_steps(kind, settings);
  if (cutting_steps(steps) == cutting_steps(rules)) return false;
  for (const std::string& key : steps.keys()) rules.set(key, steps[key]);
  return true;
}

std::string make_class_agree(TokenizerFiles& files, std::string_view model_type) {
  const Json rules = parse_tokenizer_file(files, kRulesFile);
  const Json settings = token_settings(files);
  const Json before = parse_tokenizer_file(files, kTokenizerConfigFile);
  Json config = before;
  const TokenizerClass kind = class_of(settings, model_type);
  const bool agrees = class_gives_same_ids(kind, rules, settings);
  // Qwen3.5's folders name Qwen2's class, which `AutoTokenizer` believes beside a qwen3_5_text model.
  if (!agrees || kind == TokenizerClass::qwen3_5)
    config.set("tokenizer_class", "PreTrainedTokenizerFast").erase("auto_map");
  if (config["split_special_tokens"] == Json(true)) config.set("split_special_tokens", false);

  // llama.cpp reads these from this file alone, and would by default begin a SentencePiece text with <s>.
  const Json named = named_tokens(settings), in_config = named_tokens(before);
  for (const std::string& key : named.keys()) {
    const std::string content = token_content(named[key]);
    if (!in_config.has(key) || token_content(in_config[key]) != content) config.set(key, content);
  }
  const auto [adds_start, adds_end] = framing_of(rules);
  if (config.has("add_bos_token") || (!adds_start && rules["model"].get_bool("byte_fallback", false)))
    config.set("add_bos_token", adds_start);
  if (config.has("add_eos_token")) config.set("add_eos_token", adds_end);
  if (config != before) files[kTokenizerConfigFile] = config.dump(2) + "\n";

  const bool forces_class = is_among(model_type, {"qwen2", "qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text"});
  // With no merges, it does not matter where text is cut.
  if (agrees || !forces_class || rules["model"]["merges"].size() == 0) return {};
  return fmt::format(
      "AutoTokenizer cuts the text of any {} model by Qwen's rules, which are not this tokenizer's; "
      "load it with PreTrainedTokenizerFast.from_pretrained",
      model_type);
}

}  // namespace weft::text
