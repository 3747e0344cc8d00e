// Special tokens that a run adds to a model's vocabulary.
#pragma once

#include <memory>

#include "io/tensor_source.hpp"
#include "model/config.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::hf {

// The tokenizer's files, with the next free ids for those of `tokens` that it lacks.
text::TokenizerFiles with_special_tokens(const text::Tokenizer& tokenizer,
                                         const std::vector<std::string>& tokens);

// A view of `stored` whose embedding and head have the model's count of rows. Each new row is the mean of the
// old ones, so a new token starts with an ordinary logit (Hewitt, 2021).
std::unique_ptr<io::TensorSource> with_grown_tables(const io::TensorSource& stored,
                                                    const model::DecoderConfig& model);

}  // namespace weft::hf
