#include "tools/generate/whole_characters.hpp"

#include <bit>
#include <cstdint>
#include <utility>

#include "text/tokenizer/unicode.hpp"

namespace weft::tools {
namespace {

constexpr const char* kReplacementCharacter = "\xef\xbf\xbd";

}  // namespace

std::string WholeCharacters::add(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    if (!text::continues_character(byte)) text += finish();
    waiting_ += byte;
    // The first byte's leading ones give the character's length.
    const int length = std::countl_one(static_cast<uint8_t>(waiting_.front()));
    if (length <= 4 && std::ssize(waiting_) < length) continue;
    text += text::first_character(waiting_).bytes > 0 ? std::exchange(waiting_, {}) : finish();
  }
  return text;
}

std::string WholeCharacters::finish() {
  return std::exchange(waiting_, {}).empty() ? "" : kReplacementCharacter;
}

}  // namespace weft::tools
