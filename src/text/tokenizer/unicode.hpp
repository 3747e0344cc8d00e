// Single characters in UTF-8, and the ways in which vocabularies spell bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft::text {

struct Character {
  int32_t code = -1;
  int bytes = 0;  // 0 if the text does not begin with a whole, valid character.
};

constexpr size_t kLongestCharacterBytes = 4;

constexpr bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }
Character first_character(std::string_view text);
// The last character of valid text.
Character last_character(std::string_view text);
// The length of the start of `text` that is whole, valid characters.
size_t valid_utf8_bytes(std::string_view text);
void append_character(int32_t code, std::string& text);
// Unicode's White_Space.
bool is_white_space(int32_t code);

// GPT-2 spells each byte with one visible character, so that a space is "Ġ".
std::string spell_byte(uint8_t byte);
// The bytes that `spelling` stands for, unless it has a character outside that alphabet.
std::optional<std::string> spelled_bytes(std::string_view spelling);

// Byte fallback spells a byte as "<0x0A>".
std::string spell_fallback_byte(uint8_t byte);
std::optional<uint8_t> fallback_byte(std::string_view spelling);

}  // namespace weft::text
