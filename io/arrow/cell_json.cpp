#include "cell_json.hpp"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/util/utf8.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace weft::io {
namespace {

template <class Array>
const Array& as(const arrow::Array& array) {
  return static_cast<const Array&>(array);
}

// By the library, for the rare types: dates, decimals and the like.
std::string spelled(const arrow::Array& array, int64_t row) {
  const auto scalar = array.GetScalar(row);
  return scalar.ok() ? (*scalar)->ToString() : "\xff";
}

class CellPrinter {
 public:
  CellPrinter(int64_t limit_bytes, std::string& out) : limit_bytes_(limit_bytes), out_(out) {}

  // `is_json` says that strings hold JSON already.
  void print(const arrow::Array& array, int64_t row, bool is_json = false) {
    using Type = arrow::Type;
    // clang-format off
    switch (array.IsNull(row) ? Type::NA : array.type_id()) {
      case Type::NA: out_ += "null"; return;
      case Type::BOOL: out_ += as<arrow::BooleanArray>(array).Value(row) ? "true" : "false"; return;
      case Type::STRING:
      case Type::BINARY: return text(as<arrow::BinaryArray>(array).GetView(row), is_json);
      case Type::LARGE_STRING:
      case Type::LARGE_BINARY: return text(as<arrow::LargeBinaryArray>(array).GetView(row), is_json);
      case Type::STRING_VIEW:
      case Type::BINARY_VIEW: return text(as<arrow::BinaryViewArray>(array).GetView(row), is_json);
      case Type::FIXED_SIZE_BINARY: return text(as<arrow::FixedSizeBinaryArray>(array).GetView(row), false);
      case Type::INT8: return integer(as<arrow::Int8Array>(array).Value(row));
      case Type::INT16: return integer(as<arrow::Int16Array>(array).Value(row));
      case Type::INT32: return integer(as<arrow::Int32Array>(array).Value(row));
      case Type::INT64: return integer(as<arrow::Int64Array>(array).Value(row));
      case Type::UINT8: return integer(as<arrow::UInt8Array>(array).Value(row));
      case Type::UINT16: return integer(as<arrow::UInt16Array>(array).Value(row));
      case Type::UINT32: return integer(as<arrow::UInt32Array>(array).Value(row));
      case Type::UINT64: return integer(as<arrow::UInt64Array>(array).Value(row));
      case Type::HALF_FLOAT: return real(std::strtod(spelled(array, row).c_str(), nullptr));
      case Type::FLOAT: return real(as<arrow::FloatArray>(array).Value(row));
      case Type::DOUBLE: return real(as<arrow::DoubleArray>(array).Value(row));
      case Type::LIST: return list(as<arrow::ListArray>(array), row);
      case Type::LARGE_LIST: return list(as<arrow::LargeListArray>(array), row);
      case Type::LIST_VIEW: return list(as<arrow::ListViewArray>(array), row);
      case Type::LARGE_LIST_VIEW: return list(as<arrow::LargeListViewArray>(array), row);
      case Type::FIXED_SIZE_LIST: return list(as<arrow::FixedSizeListArray>(array), row);
      case Type::STRUCT: return members(as<arrow::StructArray>(array), row);
      case Type::MAP: return map(as<arrow::MapArray>(array), row);
      case Type::DICTIONARY: return coded(as<arrow::DictionaryArray>(array), row);
      case Type::EXTENSION: return extension(as<arrow::ExtensionArray>(array), row);
      // These have no plain spelling, so they are marked as no text, and refused if they are used.
      case Type::SPARSE_UNION:
      case Type::DENSE_UNION:
      case Type::RUN_END_ENCODED: return text("\xff", false);
      default: return text(spelled(array, row), false);
    }
    // clang-format on
  }

 private:
  void text(std::string_view bytes, bool is_json) {
    is_json ? void(out_ += bytes) : print_text_cell(bytes, out_);
  }

  template <class Number>
  void integer(Number value) {
    out_ += std::to_string(value);
  }

  void real(double value) {
    if (!std::isfinite(value)) {
      out_ += "null";
      return;
    }
    std::array<char, 32> digits{};
    const std::string_view number(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
    out_.append(number).append(number.find_first_of(".e") == std::string_view::npos ? ".0" : "");
  }

  template <class Array>
  void list(const Array& array, int64_t row) {
    out_ += '[';
    for (int64_t item = 0; item < array.value_length(row) && std::ssize(out_) <= limit_bytes_; ++item) {
      if (item > 0) out_ += ',';
      print(*array.values(), array.value_offset(row) + item);
    }
    out_ += ']';
  }

  void members(const arrow::StructArray& array, int64_t row) {
    out_ += '{';
    const size_t start = out_.size();
    for (int field = 0; field < array.num_fields(); ++field) {
      if (array.field(field)->IsNull(row)) continue;
      if (out_.size() > start) out_ += ',';
      print_text_cell(array.type()->field(field)->name(), out_);
      out_ += ':';
      print(*array.field(field), row);
    }
    out_ += '}';
  }

  void map(const arrow::MapArray& array, int64_t row) {
    out_ += '{';
    for (int64_t item = 0; item < array.value_length(row) && std::ssize(out_) <= limit_bytes_; ++item) {
      if (item > 0) out_ += ',';
      std::string key;
      CellPrinter(limit_bytes_, key).print(*array.keys(), array.value_offset(row) + item);
      text(key, key.starts_with('"'));
      out_ += ':';
      print(*array.items(), array.value_offset(row) + item);
    }
    out_ += '}';
  }

  void coded(const arrow::DictionaryArray& array, int64_t row) {
    print(*array.dictionary(), array.GetValueIndex(row));
  }

  void extension(const arrow::ExtensionArray& array, int64_t row) {
    print(*array.storage(), row, array.extension_type()->extension_name() == "arrow.json");
  }

  int64_t limit_bytes_;
  std::string& out_;
};

}  // namespace

void print_text_cell(std::string_view bytes, std::string& out) {
  if (!arrow::util::ValidateUTF8(bytes)) {
    out += R"("\udc80")";
    return;
  }
  out += '"';
  while (true) {
    const auto special =
        std::ranges::find_if(bytes, [](uint8_t byte) { return byte < ' ' || byte == '"' || byte == '\\'; });
    out.append(bytes.begin(), special);
    if (special == bytes.end()) break;
    constexpr std::string_view kHex = "0123456789abcdef";
    if (*special >= ' ' || *special == '\n') {
      out += {'\\', *special == '\n' ? 'n' : *special};
    } else {
      out += {'\\', 'u', '0', '0', kHex[*special >> 4], kHex[*special & 15]};
    }
    bytes = {special + 1, bytes.end()};
  }
  out += '"';
}

void print_cell(const arrow::Array& array, int64_t row, int64_t limit_bytes, std::string& out) {
  CellPrinter(limit_bytes, out).print(array, row);
}

}  // namespace weft::io
