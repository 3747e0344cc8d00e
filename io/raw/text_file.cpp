#include "io/raw/text_file.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "io/digest.hpp"
#include "io/wide_text.hpp"

namespace weft {
namespace {

// By the name alone, since the "bytes" tokenizer takes a .txt that happens to begin like gzip.
ByteSourcePointer open_text_bytes(const RawFile& file, const ByteMeter& meter) {
  ByteSourcePointer source = open_bytes(file, 0, meter);
  return has_packed_name(file.path) ? unpack(std::move(source), file.name()) : std::move(source);
}

bool converts_to_utf8(const RawFile& file) {
  try {
    const ByteSourcePointer source = as_utf8(open_text_bytes(file, {}), file.name());
    while (!source->next().empty()) continue;
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

std::string hash_file(const InputFile& file) {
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

void encode_file(const RawFile& file, const Tokenizer& tokenizer, const Tokenizer::IdSink& sink,
                 const ByteMeter& meter) {
  ByteSourcePointer source = open_text_bytes(file, meter);
  const std::string_view head = source->peek(4);
  const int64_t first_byte = head.starts_with(kUtf8Mark) ? std::ssize(kUtf8Mark) : 0;
  // Arbitrary bytes may begin like UTF-16 by chance.
  if (wide_encoding(head) == nullptr || !tokenizer.takes_any_bytes() || converts_to_utf8(file)) {
    source = as_utf8(std::move(source), file.name());
  }
  tokenizer.encode_stream([&] { return source->next(); }, file.name(), first_byte, sink);
}

}  // namespace weft
