// The boundary of libweft_arrow.so, the only code that sees Apache Arrow. weft loads it when it first meets a
// table, so it starts without Arrow. The module links nothing of weft's.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace weft::io {

enum class TableFormat : uint8_t { parquet, arrow, csv, tsv };

struct TableRequest {
  TableFormat format = TableFormat::parquet;
  int64_t row_limit_bytes = 0;
  // Parquet and Arrow. A Parquet column that is not wanted is not decoded, and reads as {}.
  std::string path{};
  std::function<bool(const std::string& column)> wants{};
  std::function<void(double share)> on_progress{};  // The share of the file that has been read.
  // CSV and TSV: UTF-8, block by block, and then an empty block.
  std::function<std::string_view()> next_block{};
};

struct TableRow {
  int64_t number = 0;  // From 1, and in a CSV file the header is 1.
  std::string json;    // An object. Bytes that are not UTF-8 read as half a surrogate pair.
  std::string fault;   // Instead, why this row cannot be read. Later ones may be.
};

// The rest of the file cannot be read. The message follows the file's name.
using TableError = std::domain_error;

class TableRows {
 public:
  virtual ~TableRows() = default;
  // False at the end.
  virtual bool next(TableRow& row) = 0;
};

// The caller owns the result.
extern "C" TableRows* weft_open_table_v1(const TableRequest& request);

}  // namespace weft::io
