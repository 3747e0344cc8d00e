// Jinja's operators, subscripts and slices.
#pragma once

#include <string_view>

#include "text/jinja/value.hpp"

namespace weft::text::jinja {

// Arithmetic, `~`, comparisons and `in`. The evaluator has `and` and `or`, which may skip an operand.
Value apply_operator(std::string_view symbol, const Value& left, const Value& right);
// `int(real)`
int64_t truncated(double real);
// `left < right`
bool comes_before(const Value& left, const Value& right);
// `value[key]`, which is undefined if there is no such item.
Value subscript(const Value& value, const Value& key);
// `value.name`. The result may refer to `name`.
Value attribute(const Value& value, std::string_view name);
// `value[start:stop:step]`, with none for a bound that is left out.
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace weft::text::jinja
