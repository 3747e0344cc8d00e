// UTF-16 and UTF-32 to UTF-8, by iconv.
#pragma once

#include <iconv.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace weft::io {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

// "UTF-16" or "UTF-32" if the bytes begin with that byte-order mark, and otherwise null.
const char* wide_encoding(std::string_view head);

class WideTextDecoder {
 public:
  // `name` is for messages.
  WideTextDecoder(const char* encoding, std::string name);
  ~WideTextDecoder() { iconv_close(converter_); }
  WideTextDecoder(const WideTextDecoder&) = delete;
  WideTextDecoder& operator=(const WideTextDecoder&) = delete;

  // The text comes in blocks, cut anywhere, with its mark first.
  std::string decode(std::string_view block, bool is_last);

 private:
  iconv_t converter_;
  std::string encoding_, name_;
  std::string rest_;  // The start of a character that the next block ends.
  int64_t offset_ = 0;
};

}  // namespace weft::io
