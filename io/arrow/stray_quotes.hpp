// Arrow drops a quote that does not enclose its cell without a word, and may take whole rows with it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace weft::io {

// The text of each such row in `rows`, by its number. Empty lines have none.
std::map<int64_t, std::string> rows_with_stray_quotes(std::string_view rows, char separator, int columns,
                                                      int64_t first_number);

}  // namespace weft::io
