#include "stray_quotes.hpp"

#include <algorithm>

namespace weft::io {
namespace {

// Whether each line of a TSV cell but the first would be a row by itself. Indented code is not.
bool holds_rows(std::string_view cell, int columns) {
  const int64_t lines = std::ranges::count(cell, '\n');
  return lines > 0 && columns > 1 && std::ranges::count(cell, '\t') == lines * (columns - 1) &&
         cell.find("\n\t") == std::string_view::npos;
}

}  // namespace

std::map<int64_t, std::string> rows_with_stray_quotes(std::string_view rows, char separator, int columns,
                                                      int64_t first_number) {
  std::map<int64_t, std::string> found;
  const auto ends_cell = [&](char byte) { return byte == separator || byte == '\r' || byte == '\n'; };
  bool is_stray = false;
  for (size_t at = 0, row = 0; at < rows.size(); ++at) {
    if (rows[at] == '"') {
      const size_t opening = at;
      do at = std::min(rows.find('"', at + 1), rows.size() - 1) + 1;
      while (at < rows.size() && rows[at] == '"');
      is_stray = is_stray || (at < rows.size() && !ends_cell(rows[at])) ||
                 (separator == '\t' && holds_rows(rows.substr(opening, at - opening), columns));
    }
    while (at < rows.size() && !ends_cell(rows[at])) ++at;
    if (at < rows.size() && rows[at] == separator) continue;
    if (is_stray) found[first_number] = rows.substr(row, at - row);
    first_number += at > row ? 1 : 0;
    row = at + 1;
    is_stray = false;
  }
  return found;
}

}  // namespace weft::io
