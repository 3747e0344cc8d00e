// A table of i32 or i64 in NumPy's .npy layout.
#pragma once

#include <cstdint>
#include <string_view>

namespace weft::io {

class NpyTable {
 public:
  // `bytes` must outlive the table. `origin` names them in messages.
  NpyTable(std::string_view bytes, std::string_view origin);

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  int64_t at(int64_t row, int64_t column) const;

 private:
  const char* values_ = nullptr;
  int64_t rows_ = 0, columns_ = 1;
  int width_ = 4;
  bool by_columns_ = false;
};

}  // namespace weft::io
