#include "text/jinja/print.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <set>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/jinja/operators.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text::jinja {
namespace {

// Writes `repr(value)`, or JSON.
struct ValuePrinter {
  bool json = false;
  bool ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string comma = ", ";
  std::string colon = ": ";
  std::string out;

  void put(std::string_view text) { append_text(out, text); }

  bool needs_escape(int32_t code) const {
    if (code < 0x7f) return code < 0x20;
    if (json || ascii) return ascii;
    const utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_CN || category >= UTF8PROC_CATEGORY_ZS;
  }

  std::string escape(int32_t code) const {
    const std::string_view named = json ? "\n\r\t\b\f" : "\n\r\t";
    const size_t at = code < 0x20 ? named.find(static_cast<char>(code)) : std::string_view::npos;
    if (at != std::string_view::npos) return {'\\', "nrtbf"[at]};
    if (!json) return python_escape(code);
    if (code <= 0xffff) return fmt::format("\\u{:04x}", code);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
  }

  void quote(std::string_view text) {
    const std::string_view mark = json || (contains(text, '\'') && !contains(text, '"')) ? "\"" : "'";
    put(mark);
    while (!text.empty()) {
      const Character next = first_character(text);
      if (next.bytes == 0) refuse("a string is not valid UTF-8");
      if (next.code == mark[0] || next.code == '\\') put("\\");
      if (needs_escape(next.code)) {
        put(escape(next.code));
      } else {
        put(text.substr(0, next.bytes));
      }
      text.remove_prefix(next.bytes);
    }
    put(mark);
  }

  void new_line(int depth) {
    if (!indent) return;
    put("\n");
    for (int level = 0; level < depth; ++level) put(*indent);
  }

  template <class Items, class PrintOne>
  void print_all(std::string_view brackets, const Items& items, int depth, const PrintOne& print_one) {
    put(brackets.substr(0, 1));
    for (const auto& item : items) {
      if (&item != items.data()) put(comma);
      new_line(depth + 1);
      print_one(item);
    }
    if (!items.empty()) new_line(depth);
    put(brackets.substr(1));
  }

  void print_list(const Value& value, int depth) {
    const List& list = *value.list();
    const std::string_view view = list.kind == ListKind::kKeys     ? "dict_keys("
                                  : list.kind == ListKind::kValues ? "dict_values("
                                  : list.kind == ListKind::kItems  ? "dict_items("
                                                                   : "";
    if (list.kind == ListKind::kGenerator) refuse("a generator cannot be printed; add `| list`");
    if (list.kind == ListKind::kRange) refuse("a range cannot be printed; add `| list`");
    const char* brackets = json || !value.is_tuple() ? "[]" : list.items.size() == 1 ? "(,)" : "()";
    if (!json) put(view);
    print_all(brackets, list.items, depth, [&](const Value& item) { print(item, depth + 1); });
    if (!json && !view.empty()) put(")");
  }

  void print_dict(const Dict& dict, int depth) {
    std::vector<Value> keys = dict.keys();
    if (sort_keys) {
      const std::multiset<Value, decltype(&comes_before)> sorted(keys.begin(), keys.end(), comes_before);
      keys.assign(sorted.begin(), sorted.end());
    }
    print_all("{}", keys, depth, [&](const Value& key) {
      const bool adds_quotes = json && key.text() == nullptr;
      if (adds_quotes && key.list()) key.refuse_as("a key of JSON");
      if (adds_quotes) put("\"");
      print(key, depth + 1);
      if (adds_quotes) put("\"");
      put(colon);
      print(*dict.find_item(key), depth + 1);
    });
  }

  void print(const Value& value, int depth) {
    if (value.is_none()) {
      put(json ? "null" : "None");
    } else if (value.flag()) {
      put(*value.flag() ? (json ? "true" : "True") : (json ? "false" : "False"));
    } else if (value.integer()) {
      put(std::to_string(*value.integer()));
    } else if (json && value.real() && !std::isfinite(*value.real())) {
      put(std::isnan(*value.real()) ? "NaN" : *value.real() > 0 ? "Infinity" : "-Infinity");
    } else if (value.real()) {
      const std::string digits = fmt::format("{}", *value.real());
      put(digits);
      if (digits.find_first_of(".en") == std::string::npos) put(".0");
    } else if (value.is_markup() && !json) {
      put("Markup(");
      quote(*value.text());
      put(")");
    } else if (value.text()) {
      quote(*value.text());
    } else if (value.list()) {
      print_list(value, depth);
    } else if (value.is_mapping()) {
      print_dict(*value.dict(), depth);
    } else if (value.undefined() && !json) {
      put("Undefined");
    } else {
      value.refuse_as("a value that can be printed");
    }
  }
};

}  // namespace

std::string to_text(const Value& value) {
  if (value.text()) return *value.text();
  return value.undefined() ? "" : to_repr(value);
}

std::string to_repr(const Value& value, bool ascii) {
  ValuePrinter printer{.ascii = ascii};
  printer.print(value, 0);
  return std::move(printer.out);
}

std::string python_escape(int32_t code) {
  if (code <= 0xff) return fmt::format("\\x{:02x}", code);
  return code <= 0xffff ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

Value escape_html(const Value& value) {
  if (value.is_markup()) return value;
  constexpr std::array<std::string_view, 5> kEntities{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  std::string escaped;
  for (const char& byte : to_text(value)) {
    const size_t at = std::string_view("&<>'\"").find(byte);
    append_text(escaped, at == std::string_view::npos ? std::string_view(&byte, 1) : kEntities.at(at));
  }
  return Value::markup(std::move(escaped));
}

std::string to_json(const Value& value, const Arguments& arguments) {
  const auto [ascii, indent, separators, sort_keys] = arguments.bind(
      "tojson", {{"ensure_ascii"}, {"indent", nullptr}, {"separators", nullptr}, {"sort_keys"}});
  ValuePrinter printer{.json = true, .ascii = ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (!indent.is_none()) {
    if (!indent.text()) check_weight(indent.as_int());
    printer.indent = indent.text() ? *indent.text() : std::string(std::max<int64_t>(indent.as_int(), 0), ' ');
    printer.comma = ",";
  }
  if (!separators.is_none()) {
    const std::vector<Value> pair = separators.elements();
    if (pair.size() != 2) refuse("`tojson` needs two separators");
    printer.comma = pair[0].as_text();
    printer.colon = pair[1].as_text();
  }
  printer.print(value, 0);
  return std::move(printer.out);
}

}  // namespace weft::text::jinja
