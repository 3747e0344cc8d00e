#include "text/tokenizer/tokenizer_files.hpp"

#include <algorithm>
#include <array>

#include "base/strings.hpp"

namespace weft::text {
namespace {

constexpr const char* kSentencePieceFile = "tokenizer.model";  // weft has no use for it, but llama.cpp has.
constexpr std::array kPlainFiles{kRulesFile,       kTokenizerConfigFile, kSpecialTokensFile,
                                 kAddedTokensFile, kVocabularyFile,      kMergesFile,
                                 kTemplateFile,    kTemplateJsonFile,    kSentencePieceFile};
// Before a file's name: its first content, which is empty if there was no such file.
constexpr std::string_view kFirstContent = "first.";

bool is_named_template(std::string_view name) {
  return name.starts_with(kNamedTemplatesFolder) && name.ends_with(".jinja") &&
         name.find('/', kNamedTemplatesFolder.size()) == std::string_view::npos;
}

bool is_first_content(const TokenizerFiles::value_type& file) {
  return file.first.starts_with(kFirstContent);
}

}  // namespace

std::vector<std::string> tokenizer_files_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const char* name : kPlainFiles) {
    if (fs::exists(folder / name, absent)) names.emplace_back(name);
  }
  for (const auto& entry : fs::directory_iterator(folder / kNamedTemplatesFolder, absent)) {
    std::string name = std::string(kNamedTemplatesFolder) + entry.path().filename().string();
    if (is_named_template(name)) names.push_back(std::move(name));
  }
  return names;
}

TokenizerFiles read_tokenizer_files(const fs::path& folder, const fs::path& rules) {
  TokenizerFiles files;
  for (const std::string& name : tokenizer_files_in(folder)) {
    if (name != kRulesFile)
      files[name] = name == kSentencePieceFile ? io::read_file(folder / name) : io::read_text(folder / name);
  }
  if (std::error_code absent; fs::exists(folder / rules, absent))
    files[kRulesFile] = io::read_text(folder / rules);
  return files;
}

bool is_tokenizer_file(std::string_view name) {
  if (is_named_template(name)) return true;
  if (name.starts_with(kFirstContent)) name.remove_prefix(kFirstContent.size());
  return is_among(name, kPlainFiles);
}

bool holds_vocabulary(const TokenizerFiles& files) {
  return files.contains(kRulesFile) || (files.contains(kVocabularyFile) && files.contains(kMergesFile));
}

Json parse_tokenizer_file(const TokenizerFiles& files, const char* name, const fs::path& folder) {
  const auto file = files.find(name);
  return file == files.end() ? Json::object() : Json::parse(file->second, (folder / name).string());
}

void revise_file(TokenizerFiles& files, const char* name, const Json& content) {
  files.try_emplace(std::string(kFirstContent) + name, files[name]);
  files[name] = content.dump(2) + "\n";
}

bool has_revisions(const TokenizerFiles& files) { return std::ranges::any_of(files, is_first_content); }

TokenizerFiles first_contents(TokenizerFiles files) {
  for (const char* name : kPlainFiles) {
    auto first = files.extract(std::string(kFirstContent) + name);
    if (first.empty()) continue;
    files.erase(name);
    if (!first.mapped().empty()) files[name] = std::move(first.mapped());
  }
  return files;
}

TokenizerFiles last_contents(TokenizerFiles files) {
  std::erase_if(files, is_first_content);
  return files;
}

}  // namespace weft::text
