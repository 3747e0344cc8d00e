// The files of a Hugging Face tokenizer's folder.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "io/files.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::text {

constexpr const char* kRulesFile = "tokenizer.json";
constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
constexpr const char* kSpecialTokensFile = "special_tokens_map.json";
constexpr const char* kAddedTokensFile = "added_tokens.json";
constexpr const char* kVocabularyFile = "vocab.json";
constexpr const char* kMergesFile = "merges.txt";
constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr const char* kTemplateJsonFile = "chat_template.json";
constexpr std::string_view kNamedTemplatesFolder = "additional_chat_templates/";
constexpr const char* kToolTemplateFile = "additional_chat_templates/tool_use.jinja";

std::vector<std::string> tokenizer_files_in(const fs::path& folder);
// All that `folder` holds of a tokenizer. `rules` is the file that serves as its tokenizer.json.
TokenizerFiles read_tokenizer_files(const fs::path& folder, const fs::path& rules = kRulesFile);
// Whether TokenizerFiles may have an entry of that name.
bool is_tokenizer_file(std::string_view name);
// Whether there is a tokenizer.json, or vocab.json with merges.txt.
bool holds_vocabulary(const TokenizerFiles& files);

// An empty object if the file is absent. `folder` is for messages.
Json parse_tokenizer_file(const TokenizerFiles& files, const char* name, const fs::path& folder = {});

// Replaces a file, and keeps its first content under another name, for Tokenizer::first_rules.
void revise_file(TokenizerFiles& files, const char* name, const Json& content);
bool has_revisions(const TokenizerFiles& files);
// The files as they were before any revision.
TokenizerFiles first_contents(TokenizerFiles files);
// The files as they are now, for other programs.
TokenizerFiles last_contents(TokenizerFiles files);

}  // namespace weft::text
