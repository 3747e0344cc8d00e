// Reading a decoder, and turning spellings back into bytes.
#include "text/tokenizer/detokenizer.hpp"

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/tokenizer/step.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text {
namespace {

constexpr size_t kMaxDecoderReplacements = 2;
constexpr size_t kMaxDecoderContentBytes = 16;

}  // namespace

Detokenizer::Detokenizer(const Json& decoder, bool byte_level_model) {
  if (decoder.is_null()) (byte_level_model ? byte_level_ : spaced_) = true;
  const std::vector<Json> members = sequence_members(decoder, "decoders");
  for (const Json& member : members) {
    const std::string type = member.get_string("type");
    if (type == "ByteLevel" && members.size() == 1) {
      byte_level_ = true;
    } else {
      read_member(member, type);
    }
  }
}

void Detokenizer::read_member(const Json& member, const std::string& type) {
  const bool may_replace = !byte_fallback_ && !fused_ && replacements_.size() < kMaxDecoderReplacements;
  if (type == "Replace" && may_replace) {
    Replacement replacement{member.at("pattern").get_string("String", ""), member.get_string("content")};
    if (replacement.pattern.empty() || replacement.content.size() > kMaxDecoderContentBytes) {
      refuse("{} is supported only with a String pattern and at most {} bytes of content", member.where(),
             kMaxDecoderContentBytes);
    }
    replacements_.push_back(std::move(replacement));
  } else if (type == "Metaspace" && may_replace) {
    const Metaspace metaspace(member);
    replacements_.push_back({metaspace.replacement, " ", metaspace.prefix.has_value()});
  } else if (type == "ByteFallback" && !fused_) {
    byte_fallback_ = true;
  } else if (type == "Fuse") {
    fused_ = true;
  } else if (type == "Strip" && fused_ && stripped_.empty()) {
    if (member.get_int("stop", 0) != 0) refuse("{} is not supported unless 0", member["stop"].where());
    stripped_ = member.get_string("content");
    strip_count_ = stripped_.empty() ? 0 : member.get_int("start");
  } else {
    refuse(
        "{} is {}, which is not supported there; ByteLevel alone is, or in this order Replace or Metaspace, "
        "ByteFallback, Fuse and Strip",
        member.where(), type);
  }
}

std::string Detokenizer::bytes(std::string_view spelling, bool opens_text) const {
  std::string text(spelling);
  if (byte_level_) return spelled_bytes(spelling).value_or(text);
  if (spaced_ && !opens_text) text.insert(0, " ");
  for (const Replacement& replacement : replacements_) {
    const bool dropped = opens_text && replacement.dropped_in_first;
    text = replace_all(text, replacement.pattern, dropped ? std::string_view() : replacement.content);
  }
  if (const std::optional<uint8_t> byte = fallback_byte(text); byte && byte_fallback_) {
    text.assign(1, static_cast<char>(*byte));
  }
  return text;
}

void Detokenizer::strip_start(std::string& text) const {
  size_t at = 0;
  for (int64_t i = 0; i < strip_count_ && std::string_view(text).substr(at).starts_with(stripped_); ++i) {
    at += stripped_.size();
  }
  text.erase(0, at);
}

}  // namespace weft::text
