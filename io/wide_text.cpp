#include "io/wide_text.hpp"

#include <cerrno>
#include <utility>

#include "base/error.hpp"

namespace weft::io {

const char* wide_encoding(std::string_view head) {
  using namespace std::string_view_literals;
  if (head.starts_with("\xff\xfe\0\0"sv) || head.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  return head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff") ? "UTF-16" : nullptr;
}

WideTextDecoder::WideTextDecoder(const char* encoding, std::string name)
    : converter_(iconv_open("UTF-8", encoding)), encoding_(encoding), name_(std::move(name)) {
  if (reinterpret_cast<intptr_t>(converter_) == -1) {
    refuse("{} is {}, which this system's iconv lacks; save it as UTF-8", name_, encoding_);
  }
}

std::string WideTextDecoder::decode(std::string_view block, bool is_last) {
  rest_ += block;
  std::string text(2 * rest_.size(), '\0');  // Two bytes give at most three.
  char *in = rest_.data(), *out = text.data();
  size_t left = rest_.size(), room = text.size();
  const bool stopped = iconv(converter_, &in, &left, &out, &room) == static_cast<size_t>(-1);
  offset_ += in - rest_.data();
  if (stopped && (errno != EINVAL || is_last)) {
    refuse("{} is marked as {} but is not valid at byte offset {}; save it as UTF-8", name_, encoding_,
           offset_);
  }
  rest_.erase(0, rest_.size() - left);
  text.resize(text.size() - room);
  return text;
}

}  // namespace weft::io
