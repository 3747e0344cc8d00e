// Bytes that arrive block by block: from a file or a pipe, unpacked, and converted to UTF-8.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "io/records/raw_files.hpp"

namespace weft::io {

class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // The next block, valid until the next call. Empty at the end.
  std::string_view next();
  // At least `bytes` of what `next` will give, unless the source ends sooner.
  std::string_view peek(size_t bytes);
  // Passes over bytes that `peek` has shown.
  void skip(size_t bytes) { held_.erase(0, bytes); }

 private:
  virtual std::string_view produce() = 0;

  std::string held_, given_;
};

using ByteSourcePointer = std::unique_ptr<ByteSource>;
// Is told of each block that comes from the disk.
using ByteMeter = std::function<void(int64_t bytes)>;

ByteSourcePointer open_bytes(const RawFile& file, int64_t begin = 0, ByteMeter meter = {});

// Undoes gzip, zstd, xz or bzip2, of one member or many, if the bytes begin so. `name` is for messages.
ByteSourcePointer unpack(ByteSourcePointer source, const std::string& name);

// Drops a byte-order mark, and converts UTF-16 or UTF-32 that has one. UTF-8 is not validated.
ByteSourcePointer as_utf8(ByteSourcePointer source, const std::string& name);

}  // namespace weft::io
