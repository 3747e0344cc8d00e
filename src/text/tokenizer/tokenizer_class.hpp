// `AutoTokenizer` picks a class by `tokenizer_class` and the model's type. Most classes keep only the
// vocabulary of tokenizer.json, and cut text by rules of their own.
#pragma once

#include <string>
#include <string_view>

#include "base/json.hpp"
#include "io/files.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::text {

// A tokenizer.json for a folder that has only vocab.json and merges.txt. Gives `files` the class's default
// tokens.
Json rules_from_vocabulary(TokenizerFiles& files, const fs::path& folder, std::string_view model_type);

// Gives `files` the class's default tokens, and the parsed tokenizer.json the class's settings, such as
// `legacy`. Steps that the class would drop are kept, unless `add_prefix_space` contradicts the file. False
// if `rules` is as it was.
bool follow_class(Json& rules, TokenizerFiles& files, const fs::path& folder, std::string_view model_type);

// Changes a tokenizer's files so that `AutoTokenizer` and llama.cpp's converter take its tokenizer.json as
// it is, beside a model of that type. Gives a warning if nothing can bring that about.
std::string make_class_agree(TokenizerFiles& files, std::string_view model_type);

}  // namespace weft::text
