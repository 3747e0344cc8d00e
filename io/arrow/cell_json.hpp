// Arrow's values as JSON.
#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace weft::io {

void print_text_cell(std::string_view bytes, std::string& out);
// A struct's null members are left out, since a table gives every row every member. Printing stops soon after
// `out` has passed `limit_bytes`.
void print_cell(const arrow::Array& array, int64_t row, int64_t limit_bytes, std::string& out);

}  // namespace weft::io
