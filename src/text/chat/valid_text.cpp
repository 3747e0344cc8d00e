#include "text/chat/valid_text.hpp"

#include "base/error.hpp"
#include "base/python_json.hpp"

namespace weft::text {

void require_valid_text(std::string_view text, std::string_view where) {
  if (!has_lone_surrogate(text)) return;
  refuse("{}{}the text is not valid UTF-8, or holds half a surrogate pair; save the file as UTF-8", where,
         where.empty() ? "" : ": ");
}

void require_valid_texts(const jinja::Value& value) {
  if (value.text() != nullptr) {
    require_valid_text(*value.text());
  } else if (value.list() != nullptr) {
    for (const jinja::Value& item : value.list()->items) require_valid_texts(item);
  } else if (value.dict() != nullptr) {
    for (const std::string& key : value.dict()->order) {
      require_valid_text(key);
      require_valid_texts(*value.dict()->find(key));
    }
  }
}

Json parsed_if_text(const Json& value) {
  if (!value.is_string()) return value;
  const std::string text = value.as_string();
  require_valid_text(text, value.where());
  return text.empty() ? Json() : Json::parse(text, value.where());
}

}  // namespace weft::text
