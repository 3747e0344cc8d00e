// One message, from any of the forms in which people store it.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "base/json.hpp"
#include "io/records/record_remarks.hpp"
#include "text/jinja/value.hpp"

namespace weft::text {

inline constexpr std::array kReasoningKeys{"reasoning_content", "thinking", "reasoning", "thought"};

// `message` has `role` and `content`, or ShareGPT's `from` and `value`. The result has a standard `role`. Its
// `content` is a text, a list of text parts, a tool's JSON, null, or absent. Older forms of calls become
// `tool_calls`. Other keys are kept unless they are null.
jinja::Dict read_message(const Json& message, io::RecordRemarks& remarks);

Json message_of(std::string_view role, const Json& content);
const std::string& role_of(const jinja::Dict& message);
bool is_tool_result(const jinja::Dict& message);
// {"type": "text", "text": ...}, and whether `content` is a list of such.
jinja::Value text_part(jinja::Value text);
bool is_text_parts(const jinja::Value& content);
std::string joined_parts(const jinja::Value& parts);
bool is_reasoning_key(std::string_view key);

// The entry `key` of a mapping. Null if there is none, or `value` is no mapping.
const jinja::Value* entry_of(const jinja::Value& value, std::string_view key);
jinja::Dict without_entry(const jinja::Dict& mapping, std::string_view key);

}  // namespace weft::text
