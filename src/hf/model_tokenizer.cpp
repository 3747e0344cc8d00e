#include "hf/model_tokenizer.hpp"

#include "base/error.hpp"
#include "text/chat/chat_encoder.hpp"
#include "text/chat/template_source.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace weft::hf {

ModelTokenizer::Pointer ModelTokenizer::get() const {
  if (!made_ && text::holds_vocabulary(files_)) {
    made_ = make_(files_);
    files_ = made_->files();
  }
  return made_;
}

ModelTokenizer::Pointer ModelTokenizer::readable() const {
  try {
    return get();
  } catch (const InputError&) {
    return nullptr;
  }
}

const text::TokenizerFiles& ModelTokenizer::files() const {
  readable();
  return files_;
}

void ModelTokenizer::adopt_chat_template(std::string_view setting, std::string_view recorded) {
  if (!get()) return;
  const std::string trained = recorded.empty() && !setting.empty()
                                  ? text::ChatEncoder(*made_, setting).template_text()
                                  : std::string(recorded);
  if (!trained.empty()) text::set_chat_template(files_, trained);
}

}  // namespace weft::hf
