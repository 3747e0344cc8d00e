// The chat templates that data.chat_template can name, for models that have none.
#pragma once

#include <string>
#include <string_view>

#include "text/tokenizer/tokenizer.hpp"

namespace weft::text {

bool is_builtin_template(std::string_view name);

// Jinja text fitted to `tokenizer`: if that lacks the template's end-of-turn token, its own end token serves,
// so that the tuned model can stop.
std::string builtin_template(std::string_view name, const Tokenizer& tokenizer);

}  // namespace weft::text
