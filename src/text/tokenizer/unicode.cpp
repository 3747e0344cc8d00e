// Characters through utf8proc, and the byte alphabet's two tables.
#include "text/tokenizer/unicode.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <array>

#include "base/strings.hpp"

namespace weft::text {
namespace {

// Bytes that are visible in Latin-1 keep their code. The other 68 take the codes from 256 on, in order.
struct Alphabet {
  std::array<int, 256> code_of_byte{};
  std::array<int, 256 + 68> byte_of_code{};

  constexpr Alphabet() {
    byte_of_code.fill(-1);
    int spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      code_of_byte[byte] = visible ? byte : spare++;
      byte_of_code[code_of_byte[byte]] = byte;
    }
  }
};
constexpr Alphabet kAlphabet;

}  // namespace

Character first_character(std::string_view text) {
  int32_t code = -1;
  const auto bytes = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  return bytes > 0 ? Character{code, static_cast<int>(bytes)} : Character{};
}

Character last_character(std::string_view text) {
  for (size_t at = text.size(); at-- > 0;) {
    if (!continues_character(text[at])) return first_character(text.substr(at));
  }
  return {};
}

bool is_white_space(int32_t code) {
  return (code >= '\t' && code <= '\r') || code == ' ' || code == 0x85 || code == 0xa0 || code == 0x1680 ||
         (code >= 0x2000 && code <= 0x200a) || code == 0x2028 || code == 0x2029 || code == 0x202f ||
         code == 0x205f || code == 0x3000;
}

void append_character(int32_t code, std::string& text) {
  std::array<char, 4> bytes{};
  text.append(bytes.data(), utf8proc_encode_char(code, reinterpret_cast<uint8_t*>(bytes.data())));
}

std::string spell_byte(uint8_t byte) {
  std::string spelling;
  append_character(kAlphabet.code_of_byte[byte], spelling);
  return spelling;
}

std::optional<std::string> spelled_bytes(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const Character next = first_character(spelling);
    if (next.bytes == 0 || next.code >= std::ssize(kAlphabet.byte_of_code)) return std::nullopt;
    const int byte = kAlphabet.byte_of_code[next.code];
    if (byte < 0) return std::nullopt;
    bytes += static_cast<char>(byte);
    spelling.remove_prefix(next.bytes);
  }
  return bytes;
}

std::string spell_fallback_byte(uint8_t byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<uint8_t> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  return parse_number<uint8_t>(spelling.substr(3, 2), 16);
}

size_t valid_utf8_bytes(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const int bytes = (text[at] & 0x80) == 0 ? 1 : first_character(text.substr(at)).bytes;
    if (bytes == 0) break;
    at += bytes;
  }
  return at;
}

}  // namespace weft::text
