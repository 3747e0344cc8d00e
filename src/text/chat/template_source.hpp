// Where a chat template's text comes from: the model's files, a file of the user's, or weft itself.
#pragma once

#include <string>
#include <string_view>

#include "text/jinja/value.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::text {

struct TemplateSource {
  std::string name{};      // For messages: "the chat template in tokenizer_config.json".
  std::string text{};      // Empty if the model has none.
  std::string tool_use{};  // Some models have a second template, for conversations with tools.
  std::string tool_use_name{};
};

bool is_builtin_template(std::string_view name);

// Jinja text fitted to `tokenizer`: if that lacks the template's end-of-turn token, its own end token serves,
// so that the tuned model can stop.
std::string builtin_template(std::string_view name, const Tokenizer& tokenizer);

// `content` is Jinja, or JSON whose `chat_template` is a text or a list of named ones.
TemplateSource template_in_file(const std::string& file, const std::string& content);
TemplateSource own_chat_template(const TokenizerFiles& files);
// `setting` is data.chat_template.
TemplateSource find_chat_template(const Tokenizer& tokenizer, std::string_view setting);

// `bos_token`, `eos_token` and the like, as templates see them.
jinja::Dict special_token_variables(const Tokenizer& tokenizer);

// Both templates as one text, which is how a token file records them.
std::string joined_templates(const TemplateSource& source);
// Makes `files` hold the templates of such a text.
void set_chat_template(TokenizerFiles& files, std::string_view joined);
// `transformers` and llama.cpp's converter prefer different files, so this leaves the template in only one.
void keep_one_chat_template(TokenizerFiles& files);

}  // namespace weft::text
