#include "data/tokenize/text_file.hpp"

#include <algorithm>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "io/wide_text.hpp"

namespace weft::data {
namespace {

// By the name alone, since the "bytes" tokenizer takes a .txt that happens to begin like gzip.
io::ByteSourcePointer open_text_bytes(const io::RawFile& file, const io::ByteMeter& meter) {
  io::ByteSourcePointer source = io::open_bytes(file, 0, meter);
  return io::has_packed_name(file.path) ? io::unpack(std::move(source), file.name()) : std::move(source);
}

bool converts_to_utf8(const io::RawFile& file) {
  try {
    const io::ByteSourcePointer source = io::as_utf8(open_text_bytes(file, {}), file.name());
    while (!source->next().empty()) continue;
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

std::string hash_file(const io::InputFile& file) {
  constexpr int64_t kHashBlockBytes = 1 << 20;
  Digest digest;
  std::string block;
  for (int64_t offset = 0; offset < file.size(); offset += kHashBlockBytes) {
    block.resize(std::min(kHashBlockBytes, file.size() - offset));
    file.read(offset, block.data(), std::ssize(block));
    digest.add(block);
  }
  return digest.hex();
}

void encode_file(const io::RawFile& file, const text::Tokenizer& tokenizer,
                 const text::Tokenizer::IdSink& sink, const io::ByteMeter& meter) {
  io::ByteSourcePointer source = open_text_bytes(file, meter);
  const std::string_view head = source->peek(4);
  const int64_t first_byte = head.starts_with(io::kUtf8Mark) ? std::ssize(io::kUtf8Mark) : 0;
  // Arbitrary bytes may begin like UTF-16 by chance.
  if (io::wide_encoding(head) == nullptr || !tokenizer.takes_any_bytes() || converts_to_utf8(file)) {
    source = io::as_utf8(std::move(source), file.name());
  }
  tokenizer.encode_stream([&] { return source->next(); }, file.name(), first_byte, sink);
}

}  // namespace weft::data
