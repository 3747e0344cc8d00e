// Operations on strings.
#include <gtest/gtest.h>

#include "base/log.hpp"
#include "base/strings.hpp"

namespace weft::test {
namespace {

TEST(Strings, a_number_must_fill_its_text_and_fit_its_type) {
  EXPECT_EQ(parse_number<int64_t>("-12"), -12);
  EXPECT_EQ(parse_number<double>("1e3"), 1000);
  EXPECT_EQ(parse_number<uint8_t>("fF", 16), 255);
  for (const char* text : {"", " 1", "1x", "1.5", "256"}) EXPECT_FALSE(parse_number<uint8_t>(text)) << text;
}

TEST(Strings, what_was_put_in_is_not_replaced_again) {
  EXPECT_EQ(replace_all("a&&b&", "&", "&amp;"), "a&amp;&amp;b&amp;");
}

TEST(Strings, lines_come_trimmed_with_or_without_a_last_line_end) {
  std::string_view rest = " a b\r\n\n\tc";
  for (const char* line : {"a b", "", "c"}) EXPECT_EQ(take_line(rest), line);
  EXPECT_EQ(rest, "");
}

TEST(Strings, columns_line_up_in_both_styles) {
  const std::vector<std::vector<std::string>> rows{{"a", "bb"}, {"ccc", "d"}};
  EXPECT_EQ(format_columns(rows), "    a  bb\n  ccc   d\n");
  EXPECT_EQ(format_columns(rows, true), "| a   | bb |\n| --- | -- |\n| ccc | d  |\n");
}

TEST(Printable, spells_out_every_control_character_but_tabs_and_line_ends) {
  EXPECT_EQ(printable("\x1b[2J\r\x7f\u009b\t\n\u00e9\xc2"), "\\x1b[2J\\x0d\\x7f\\x9b\t\n\u00e9\xc2");
}

}  // namespace
}  // namespace weft::test
