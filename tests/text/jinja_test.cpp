// The template interpreter.
#include "text/jinja/jinja.hpp"

#include <gtest/gtest.h>

#include <random>

#include "jinja_cases.hpp"
#include "support/scratch.hpp"

namespace weft::test {
namespace {

std::string render_jinja(std::string_view source) {
  const Json variables = Json::parse(kJinjaVariables, "variables");
  return text::jinja::Template(source).render(*text::jinja::Value::from_json(variables).dict()).text;
}

TEST(Jinja, RendersAsJinjaDoes) {
  for (const auto& [source, expected] : kJinjaCases) EXPECT_EQ(render_jinja(source), expected) << source;
}

TEST(Jinja, TheDateIsFixed) { EXPECT_EQ(render_jinja("{{ strftime_now('%d %b %Y') }}"), "26 Jul 2024"); }

void expect_jinja_refusal(std::string_view source, std::string_view message) {
  expect_refusal([&] { render_jinja(source); }, message);
}

TEST(Jinja, RefusesByNameAndLine) {
  expect_jinja_refusal("\n{% include 'x' %}", "line 2: the tag `include` is not supported");
  expect_jinja_refusal("\n\n{{ s | wordwrap }}", "line 3: the filter `wordwrap` is not supported");
  expect_jinja_refusal("{{ s.encode() }}", "`encode` is not supported");
  expect_jinja_refusal("{{ n.append(3) }}", "`append` is not supported");
  expect_jinja_refusal("{{ d | dictsort(order=true) }}", "`dictsort` has no argument `order`");
  expect_jinja_refusal("{{ n | join('a', d='b') }}", "`join` is given `d` twice");
  expect_jinja_refusal("{% macro f() %}{% endmacro %}{{ f(1) }}", "too many arguments");
  expect_jinja_refusal("{{ {[1]: 2} }}", "found a list where a key is needed");
  expect_jinja_refusal("{{ '%s %s' % 1 }}", "more places than values");
  expect_jinja_refusal("{% raw %}", "`endraw` is missing");
  expect_jinja_refusal(
      "{% set t = namespace() %}{% for i in n %}{% set t.v = loop %}{% endfor %}{{ t.v.index }}",
      "after the end of the block");
  expect_jinja_refusal("{{ 'a' + u }}", "`u` is undefined");
  expect_jinja_refusal("{% if 1 %}", "`endif` is missing");
  EXPECT_THROW(render_jinja("{{ raise_exception('no') }}"), text::jinja::Rejection);
}

TEST(Jinja, StopsAtItsLimits) {
  expect_jinja_refusal("{{ " + std::string(10'000, '(') + " }}", "nests deeper");
  expect_jinja_refusal("{{ 1" + std::string(10'000, '+') + "1 }}", "nests deeper");
  expect_jinja_refusal("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recurses deeper");
  expect_jinja_refusal("{% for a in range(99999) %}{% set b = range(99999) %}{% endfor %}", "steps");
  expect_jinja_refusal("{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}", "recurses deeper");
  expect_jinja_refusal("{{ 2 ** 64 }}", "beyond 64 bits");
  for (const char* large : {"s.center(10 ** 12)", "'%999999999s' % s", "'{:999999999}'.format(1)",
                            "n * 10 ** 7", "n | batch(10 ** 9, 0)"})
    expect_jinja_refusal(fmt::format("{{{{ {} }}}}", large), "grows beyond");
  const auto repeated = [](const std::string& update) {
    return "{% set t = namespace(v='x') %}{% for i in range(999) %}{% set t.v = " + update +
           " %}{% endfor %}";
  };
  expect_jinja_refusal(repeated("t.v + t.v"), "steps");
  expect_jinja_refusal(repeated("[t.v, t.v]"), "grows beyond");
  expect_jinja_refusal(repeated("[t.v]"), "nests deeper");
  expect_jinja_refusal(repeated("[t.v].count"), "nests deeper");
  expect_jinja_refusal(repeated("t"), "a namespace inside");
}

TEST(Jinja, SplicedTemplatesAreRenderedOrRefused) {
  std::mt19937 random(7);
  const auto any_source = [&] { return kJinjaCases[random() % std::size(kJinjaCases)].first; };
  int rendered = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string source(any_source());
    const std::string_view donor = any_source();
    const size_t from = random() % donor.size();
    const std::string_view piece = donor.substr(from, random() % 8);
    const size_t at = random() % source.size();
    source.replace(at, random() % 4, piece);
    try {
      render_jinja(source);
      ++rendered;
    } catch (const InputError& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("line ")) << source;
    }
  }
  EXPECT_GT(rendered, 300);
}

}  // namespace
}  // namespace weft::test
