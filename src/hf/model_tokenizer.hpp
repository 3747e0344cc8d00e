// A model's tokenizer. It is made from its files when first needed, since that is slow and may be refused.
#pragma once

#include <functional>
#include <memory>

#include "text/tokenizer/tokenizer.hpp"

namespace weft::hf {

class ModelTokenizer {
 public:
  using Pointer = std::shared_ptr<const text::Tokenizer>;

  ModelTokenizer() = default;
  ModelTokenizer(text::TokenizerFiles files, std::function<Pointer(const text::TokenizerFiles&)> make)
      : files_(std::move(files)), make_(std::move(make)) {}
  explicit ModelTokenizer(Pointer made) : files_(made->files()), made_(std::move(made)) {}

  // Null if the model has none.
  Pointer get() const;
  // Null also if weft cannot run it. Such a model still trains on token files.
  Pointer readable() const;
  // These go with the weights into checkpoints and exports.
  const text::TokenizerFiles& files() const;
  // Makes the files hold the chat template that `setting` picks, or else `recorded`, the text that a token
  // file was made with.
  void adopt_chat_template(std::string_view setting, std::string_view recorded);

 private:
  mutable text::TokenizerFiles files_;  // Making the tokenizer revises them.
  std::function<Pointer(const text::TokenizerFiles&)> make_;
  mutable Pointer made_;
};

}  // namespace weft::hf
