// The name under which release e96c9fd cached conversations, so that its runs resume on their own ids.
#pragma once

#include <string>
#include <string_view>

#include "text/tokenizer/tokenizer.hpp"

namespace weft::text {

// `setting` is data.chat_template. The result must never change.
std::string first_chat_fingerprint(const Tokenizer& tokenizer, std::string_view setting);

}  // namespace weft::text
