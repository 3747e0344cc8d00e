#include "io/tokens/npy_table.hpp"

#include <algorithm>
#include <charconv>
#include <string>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "io/tokens/token_shard.hpp"

namespace weft::io {
namespace {

// The header is a Python dictionary. Without spaces and with one kind of quote, it can be searched as text.
std::string plain_npy_header(std::string_view header) {
  std::string plain(header);
  std::erase_if(plain, [](char letter) { return letter == ' ' || letter == '\n'; });
  std::ranges::replace(plain, '"', '\'');
  return plain;
}

// Empty if there is none, or it is not made of whole numbers.
std::vector<int64_t> npy_shape(std::string_view header) {
  constexpr std::string_view kKey = "'shape':(";
  const size_t at = header.find(kKey);
  if (at == std::string_view::npos) return {};
  header.remove_prefix(at + kKey.size());
  std::vector<int64_t> shape;
  while (!header.starts_with(')')) {
    int64_t size = -1;
    header.remove_prefix(std::from_chars(header.begin(), header.end(), size).ptr - header.begin());
    if (size < 0) return {};
    shape.push_back(size);
    if (header.starts_with(',')) header.remove_prefix(1);
  }
  return shape;
}

}  // namespace

NpyTable::NpyTable(std::string_view bytes, std::string_view origin) {
  constexpr size_t kMajorAt = 6, kLengthAt = 8, kLongestHeader = 1 << 16;
  if (!bytes.starts_with("\x93NUMPY")) refuse("{} does not begin with the magic of a NumPy array", origin);
  if (bytes.size() < kLengthAt + 4) refuse("{} is truncated inside its header", origin);
  const int major = static_cast<uint8_t>(bytes[kMajorAt]);
  if (major < 1 || major > 3) refuse("{} has NumPy format version {}; 1 to 3 are known", origin, major);
  const size_t length =
      major == 1 ? load_unaligned<uint16_t>(&bytes[kLengthAt]) : load_unaligned<uint32_t>(&bytes[kLengthAt]);
  bytes.remove_prefix(kLengthAt + (major == 1 ? 2 : 4));
  if (length > std::min(bytes.size(), kLongestHeader)) {
    refuse("{} is truncated or damaged: its header cannot have {} bytes", origin, length);
  }
  const std::string header = plain_npy_header(bytes.substr(0, length));
  bytes.remove_prefix(length);

  width_ = contains(header, "'descr':'<i8'") ? 8 : 4;
  if (width_ == 4 && !contains(header, "'descr':'<i4'"))
    refuse("{} must hold values of type <i4 or <i8", origin);
  by_columns_ = contains(header, "'fortran_order':True");
  const std::vector<int64_t> shape = npy_shape(header);
  if (shape.size() == 2 && shape[1] > 0) {
    rows_ = shape[0];
    columns_ = shape[1];
  } else if (shape != std::vector<int64_t>{0}) {  // An empty list is saved with one dimension.
    refuse("{} must have a shape of two dimensions", origin);
  }
  const int64_t values = std::ssize(bytes) / width_;
  if (std::ssize(bytes) % width_ != 0 || values % columns_ != 0 || values / columns_ != rows_) {
    refuse("{} is truncated or damaged: {} bytes of values do not fit the shape ({}, {})", origin,
           bytes.size(), rows_, columns_);
  }
  values_ = bytes.data();
}

int64_t NpyTable::at(int64_t row, int64_t column) const {
  const int64_t index = by_columns_ ? column * rows_ + row : row * columns_ + column;
  return width_ == 4 ? load_unaligned<int32_t>(values_, index) : load_unaligned<int64_t>(values_, index);
}

}  // namespace weft::io
