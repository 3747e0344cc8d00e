// The rows of Parquet, Arrow, CSV and TSV files as records, through the module in io/arrow.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "io/records/records.hpp"

namespace weft::io {

// Parquet's other columns are not decoded. Refuses, with the cure, if the module cannot be loaded.
std::unique_ptr<RecordReader> read_table(const RawFile& file,
                                         std::function<bool(const std::string&)> wants_column,
                                         const ByteMeter& meter);

}  // namespace weft::io
