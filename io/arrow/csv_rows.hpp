// CSV and TSV, whose first row names the columns. Every cell is a string.
#pragma once

#include <memory>

#include "table_rows.hpp"

namespace weft::io {

std::unique_ptr<TableRows> open_csv_rows(const TableRequest& request);

}  // namespace weft::io
