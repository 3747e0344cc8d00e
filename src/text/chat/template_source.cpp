#include "text/chat/template_source.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "io/files.hpp"
#include "text/tokenizer/listed_tokens.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace weft::text {
namespace {

// Around the two templates, which then still read as one.
constexpr std::string_view kBeforeToolUse = "{% if tools is not none %}{# named template: tool_use #}\n";
constexpr std::string_view kBeforeDefault = "{% else %}{# named template: default #}\n";
constexpr std::string_view kAfterDefault = "{% endif %}";

}  // namespace

TemplateSource template_in_file(const std::string& file, const std::string& content) {
  TemplateSource source{.name = fmt::format("the chat template in {}", file)};
  source.tool_use_name = fmt::format("the tool_use template in {}", file);
  if (!file.ends_with(".json")) {
    source.text = content;
    return source;
  }
  const Json entry = Json::parse(content, file)["chat_template"];
  if (entry.is_string()) {
    source.text = entry.as_string();
    return source;
  }
  for (const Json& named : entry.items()) {
    if (named.get_string("name") == "default") source.text = named.get_string("template");
    if (named.get_string("name") == "tool_use") source.tool_use = named.get_string("template");
  }
  return source;
}

TemplateSource own_chat_template(const TokenizerFiles& files) {
  TemplateSource source;
  for (const char* name : {kTemplateFile, kTokenizerConfigFile, kTemplateJsonFile}) {
    if (source.text.empty() && source.tool_use.empty() && files.contains(name))
      source = template_in_file(name, files.at(name));
  }
  if (files.contains(kToolTemplateFile)) {
    source.tool_use = files.at(kToolTemplateFile);
    source.tool_use_name = fmt::format("the chat template in {}", kToolTemplateFile);
  }
  return source;
}

TemplateSource find_chat_template(const Tokenizer& tokenizer, std::string_view setting) {
  if (setting.empty()) return own_chat_template(tokenizer.files());
  if (is_builtin_template(setting)) {
    return {fmt::format("the chat template \"{}\"", setting), builtin_template(setting, tokenizer)};
  }
  if (!io::is_file(setting)) {
    refuse(
        "data.chat_template is \"{:.200}\"; use chatml, qwen3, llama3, mistral or the path of a template "
        "file",
        setting);
  }
  TemplateSource source = template_in_file(std::string(setting), io::read_text(setting));
  if (source.text.empty()) refuse("data.chat_template: {} holds no chat template", setting);
  return source;
}

jinja::Dict special_token_variables(const Tokenizer& tokenizer) {
  jinja::Dict tokens;
  if (const std::optional<int32_t> end = tokenizer.end_token())
    tokens.set("eos_token", tokenizer.decode({&*end, 1}));
  const Json named = named_tokens(token_settings(tokenizer.files()));
  for (const std::string& key : named.keys()) tokens.set(key, token_content(named[key]));
  return tokens;
}

std::string joined_templates(const TemplateSource& source) {
  if (source.tool_use.empty()) return source.text;
  return fmt::format("{}{}{}{}{}", kBeforeToolUse, source.tool_use, kBeforeDefault, source.text,
                     kAfterDefault);
}

void set_chat_template(TokenizerFiles& files, std::string_view joined) {
  const TemplateSource own = own_chat_template(files);
  // Release e96c9fd recorded only the default of a list of templates, though it used both.
  if (joined_templates(own) == joined || (own.text == joined && !files.contains(kToolTemplateFile))) return;
  std::erase_if(files, [](const auto& file) { return file.first.starts_with(kNamedTemplatesFolder); });
  const size_t middle = joined.find(kBeforeDefault);
  if (joined.starts_with(kBeforeToolUse) && middle != std::string_view::npos &&
      joined.ends_with(kAfterDefault)) {
    files[kToolTemplateFile] = joined.substr(kBeforeToolUse.size(), middle - kBeforeToolUse.size());
    joined.remove_prefix(middle + kBeforeDefault.size());
    joined.remove_suffix(kAfterDefault.size());
  }
  files[kTemplateFile] = joined;
}

void keep_one_chat_template(TokenizerFiles& files) {
  Json config = parse_tokenizer_file(files, kTokenizerConfigFile);
  const auto is_named = [](const auto& file) { return file.first.starts_with(kNamedTemplatesFolder); };
  if (!files.contains(kTemplateFile) && !files.contains(kTemplateJsonFile) &&
      std::ranges::none_of(files, is_named))
    return;
  const TemplateSource source = own_chat_template(files);
  if (!source.text.empty()) files[kTemplateFile] = source.text;
  if (!source.tool_use.empty()) files[kToolTemplateFile] = source.tool_use;
  files.erase(kTemplateJsonFile);
  if (config.has("chat_template") || config.has_null("chat_template"))
    files[kTokenizerConfigFile] = config.erase("chat_template").dump(2) + "\n";
}

}  // namespace weft::text
