// Parsing, reading, changing and printing JSON.
#include <gtest/gtest.h>

#include <cmath>

#include "base/json.hpp"
#include "support/scratch.hpp"

namespace weft::test {
namespace {

TEST(Json, objects_of_any_size_keep_their_keys_in_order) {
  for (const int count : {3, 16, 17, 18, 500}) {
    Json object = Json::object();
    std::vector<std::string> kept;
    for (int key = count; key > 0; --key) object.set(std::to_string(key), 0).set(std::to_string(key), key);
    for (int key = count; key > 0; --key)
      key % 3 == 0 ? void(object.erase(std::to_string(key))) : kept.push_back(std::to_string(key));
    EXPECT_EQ(object.keys(), kept);
    for (int key = 1; key <= count; ++key)
      EXPECT_EQ(object.get_int(std::to_string(key), 0), key % 3 == 0 ? 0 : key);
  }
}

TEST(Json, what_python_adds_is_refused_only_where_it_is_used) {
  const Json json =
      Json::parse(R"({"a": NaN, "b": -Infinity, "c": "NaN \ud83c \\ud83c \ud83d\ude00", "d": 1E0})", "x");
  expect_refusal([&] { json.get_double("a"); }, "x: a is nan, but must be a finite number");
  expect_refusal([&] { json.get_double("b"); }, "x: b is -inf");
  expect_refusal([&] { json.get_int("a"); }, "x: a is not finite");
  EXPECT_EQ(json.get_string("c"), "NaN \xed\xa0\xbc \\ud83c \U0001F600");
  EXPECT_EQ(json.get_double("d"), 1);
}

TEST(Json, getters_take_null_as_absent_and_name_file_and_key) {
  const Json config = Json::parse(R"({"n": 1e4, "none": null, "rope": {"list": [1, 2.5]}})", "config.json");
  EXPECT_EQ(config.get_int("n", 7), 10000);
  EXPECT_EQ(config.get_int("none", 7), 7);
  EXPECT_EQ(config["absent"].get_string("deeper", "fallback"), "fallback");
  EXPECT_TRUE(config.has_null("none"));
  EXPECT_FALSE(config.has("none") || config.has_null("absent") || config.has_null("n"));
  expect_refusal([&] { config.get_int("absent"); }, "config.json: absent is missing");
  expect_refusal([&] { config.get_bool("rope", true); }, "rope is an object, but must be true or false");
  expect_refusal([&] { config["rope"]["list"].items()[1].as_int(); },
                 "config.json: rope.list[1] is 2.5, but must be a whole number");
  expect_refusal([] { Json::parse("9223372036854775808", "big").as_int(); }, "fits in 64 bits");
}

TEST(Json, bad_text_is_refused_with_its_line) {
  expect_refusal([] { Json::parse("{\n\"a\": 1,\n}", "x.json"); }, "x.json, line 3: not valid JSON");
  expect_refusal([] { Json::parse("{} {}", "x.jsonl", 40); }, "x.jsonl, line 40");
  expect_refusal([] { Json::parse("", "x.json"); }, "unexpected end of input");
  expect_refusal([] { Json::parse("1e999", "x.json"); }, "number overflow");
  expect_refusal([] { Json::parse(std::string(100000, '['), "x.json"); }, "deeper than 128 levels");
}

TEST(Json, changes_keep_key_order_and_leave_copies_alone) {
  const Json original = Json::parse(R"({"z": 1, "a": null, "m": []})", "text");
  Json changed = original;
  changed.set("z", true).erase("a").set("m", changed["m"].push("x")).set("b", Json::object());
  EXPECT_EQ(original.dump(), R"({"z":1,"a":null,"m":[]})");
  EXPECT_EQ(changed.dump(2), "{\n  \"z\": true,\n  \"m\": [\n    \"x\"\n  ],\n  \"b\": {}\n}");
  EXPECT_TRUE(original == Json::parse(R"({"m": [], "a": null, "z": 1.0})", "text"));
  EXPECT_FALSE(original == Json::parse(R"({"m": [], "b": null, "z": 1})", "text"));
}

TEST(Json, dump_round_trips_numbers_and_is_always_valid) {
  for (const double value : {0.1, 1.0 / 3, 5e-324, 1.7976931348623157e308, double{3e-4F}}) {
    EXPECT_EQ(Json::parse(Json(value).dump(), "text").as_double(), value);
  }
  EXPECT_EQ(Json::array().push(INT64_MAX).push(2.0).push(std::nan("")).push(-HUGE_VAL).push("\xff\n").dump(),
            "[9223372036854775807,2.0,null,null,\"\uFFFD\\n\"]");
}

}  // namespace
}  // namespace weft::test
