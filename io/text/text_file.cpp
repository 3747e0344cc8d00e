// Reading text in blocks, and converting UTF-16 on the way.
#include "io/text/text_file.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "io/text/digest.hpp"
#include "io/text/unicode.hpp"

namespace weft {
namespace {

constexpr int64_t kBlockBytes = 1 << 20;

// Empty at the end of the file.
std::string_view read_block(const InputFile& file, int64_t offset, std::string& block) {
  block.resize(std::min(kBlockBytes, file.size() - offset));
  file.read(offset, block.data(), std::ssize(block));
  return block;
}

class Utf16Reader {
 public:
  Utf16Reader(const InputFile& file, bool big_endian) : file_(file), big_endian_(big_endian) {}

  // More UTF-8. Empty at the end of the file, or at the first bytes that are no character.
  std::string_view next() {
    const std::string_view block = read_block(file_, offset_, block_);
    const auto unit = [&](size_t at) {
      return static_cast<uint8_t>(block[at + (big_endian_ ? 0 : 1)]) << 8 |
             static_cast<uint8_t>(block[at + (big_endian_ ? 1 : 0)]);
    };
    const auto is_high = [](int32_t code) { return (code & 0xfc00) == 0xd800; };
    const auto is_low = [](int32_t code) { return (code & 0xfc00) == 0xdc00; };
    text_.clear();
    size_t at = 0;
    for (; at + 2 <= block.size(); at += 2) {
      int32_t code = unit(at);
      if (is_low(code)) break;
      if (is_high(code)) {
        if (at + 4 > block.size() || !is_low(unit(at + 2))) break;
        at += 2;
        code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
      }
      append_character(code, text_);
    }
    offset_ += static_cast<int64_t>(at);
    return text_;
  }

  // Reads on to the end of the valid text, and gives its offset.
  int64_t valid_bytes() {
    while (!next().empty()) continue;
    return offset_;
  }

 private:
  const InputFile& file_;
  bool big_endian_;
  int64_t offset_ = 2;  // Past the mark.
  std::string block_, text_;
};

}  // namespace

std::string hash_file(const InputFile& file) {
  Digest digest;
  std::string block;
  for (int64_t offset = 0; offset < file.size(); offset += kBlockBytes) {
    digest.add(read_block(file, offset, block));
  }
  return digest.hex();
}

void encode_file(const InputFile& file, const Tokenizer& tokenizer, const Tokenizer::IdSink& sink) {
  const std::string name = file.path().string();
  std::string block;
  const std::string_view head = read_block(file, 0, block);
  const bool big_endian = head.starts_with("\xfe\xff");
  if (head.starts_with(std::string_view("\xff\xfe\0\0", 4))) {
    if (!tokenizer.takes_any_bytes()) refuse("{} is UTF-32; save it as UTF-8", name);
  } else if (big_endian || head.starts_with("\xff\xfe")) {
    const int64_t valid = Utf16Reader(file, big_endian).valid_bytes();
    if (valid == file.size()) {
      Utf16Reader reader(file, big_endian);
      return tokenizer.encode_stream([&] { return reader.next(); }, name, 0, sink);
    }
    // Arbitrary bytes may begin like UTF-16 by chance.
    if (!tokenizer.takes_any_bytes()) {
      refuse("{} is marked as UTF-16 but is not valid at byte offset {}; save it as UTF-8", name, valid);
    }
  }

  const int64_t first_byte = head.starts_with("\xef\xbb\xbf") ? 3 : 0;
  int64_t offset = first_byte;
  const auto next = [&] {
    const std::string_view text = read_block(file, offset, block);
    offset += std::ssize(text);
    return text;
  };
  tokenizer.encode_stream(next, name, first_byte, sink);
}

}  // namespace weft
