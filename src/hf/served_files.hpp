// What an export holds beside its weights, so that whatever serves it prompts and stops as training did.
#pragma once

#include <string>
#include <vector>

#include "hf/model_source.hpp"

namespace weft::hf {

struct ServedFiles {
  io::Documents tokenizer_files;
  Json config;
  std::vector<std::string> warnings;
};

ServedFiles served_files(const ModelSource& model);

// The ids at which the config, the generation settings or the tokenizer say that a text ends.
std::vector<int32_t> stop_tokens(const ModelSource& model);

}  // namespace weft::hf
