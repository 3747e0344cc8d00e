// Jinja's filters and tests. Other names are refused.
#pragma once

#include <map>
#include <string_view>

#include "text/jinja/value.hpp"

namespace weft::text::jinja {

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);
bool is_filter(std::string_view name);

struct FilterCall {
  std::string_view name;
  const Value& value;
  const Arguments& arguments;
};
using FilterTable = std::map<std::string_view, Value (*)(const FilterCall&)>;

// The filters that walk a list or a mapping.
FilterTable list_filters();

}  // namespace weft::text::jinja
