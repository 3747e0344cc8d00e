// One message, from any of the forms in which people store it.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>

#include "base/json.hpp"
#include "io/records/record_remarks.hpp"
#include "text/jinja/value.hpp"

namespace weft::text {

using io::add_remark, io::RecordRemarks, io::remark_unused_key;
using jinja::Dict, jinja::Value;

inline constexpr std::array kReasoningKeys{"reasoning_content", "thinking", "reasoning", "thought"};

// `message` has `role` and `content`, or ShareGPT's `from` and `value`. The result has a standard `role`. Its
// `content` is a text, a list of text parts, a tool's JSON, null, or absent. Older forms of calls become
// `tool_calls`. Other keys are kept unless they are null.
Dict read_message(const Json& message, RecordRemarks& remarks);

Json message_of(std::string_view role, const Json& content);
const std::string& role_of(const Dict& message);
bool is_tool_result(const Dict& message);
// {"type": "text", "text": ...}, and whether `content` is a list of such.
Value text_part(Value text);
bool is_text_parts(const Value& content);
std::string joined_parts(const Value& parts);
bool is_reasoning_key(std::string_view key);

// The entry `key` of a mapping. Null if there is none, or `value` is no mapping.
const Value* entry_of(const Value& value, std::string_view key);
// A message's `tool_calls`, if it has any.
std::vector<Value> calls_of(const Dict& message);
Dict without_entries(const Dict& mapping, const std::function<bool(const std::string& key)>& drops);

// Readers pass on half a surrogate pair, and a cell that is not UTF-8, since an unused one does no harm.
// Each refuses such text, after `where` if that is given.
void require_valid_text(std::string_view text, std::string_view where = {});
void require_valid_texts(const Value& value);

// The value for which a string of JSON text stands, and null for an empty string. Others stay as they are.
Json parsed_if_text(const Json& value);

}  // namespace weft::text
