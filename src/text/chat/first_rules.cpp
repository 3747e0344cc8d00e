// The name under which release e96c9fd cached conversations, so that its runs resume on their own ids.
#include "text/chat/chat_encoder.hpp"

#include <map>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "text/chat/template_source.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace weft::text {
namespace {

TemplateSource first_template(const Tokenizer& tokenizer, std::string_view setting) {
  if (!setting.empty()) return find_chat_template(tokenizer, setting);
  for (const char* name : {kTemplateFile, kTokenizerConfigFile, kTemplateJsonFile}) {
    if (!tokenizer.files().contains(name)) continue;
    TemplateSource source = template_in_file(name, tokenizer.files().at(name));
    if (!source.text.empty()) return source;
  }
  return {};
}

std::map<std::string, std::string> first_token_variables(const Tokenizer& tokenizer) {
  std::map<std::string, std::string> tokens;
  if (const std::optional<int32_t> end = tokenizer.end_token())
    tokens["eos_token"] = tokenizer.decode({&*end, 1});
  for (const char* name : {kSpecialTokensFile, kTokenizerConfigFile}) {
    const Json config = parse_tokenizer_file(tokenizer.files(), name);
    for (const std::string& key : config.keys()) {
      if (!key.ends_with("_token")) continue;
      const Json token = config[key].is_object() ? config[key]["content"] : config[key];
      if (token.is_string()) tokens[key] = token.as_string();
    }
  }
  return tokens;
}

}  // namespace

std::string ChatEncoder::first_rules_fingerprint() const {
  Digest digest;
  digest.add("1");
  try {
    const TemplateSource source = first_template(tokenizer_->first_rules(), setting_);
    const std::map<std::string, std::string> tokens = first_token_variables(tokenizer_->first_rules());
    digest.add(source.text).add(source.tool_use);
    for (const auto& [name, token] : tokens) digest.add(name).add(token);
  } catch (const InputError&) {
    return digest.hex();  // Records that need no template were cached under this.
  }
  return digest.hex();
}

}  // namespace weft::text
