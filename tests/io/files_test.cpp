// Plain files, JSON and metrics.jsonl.
#include "io/files.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "base/json.hpp"
#include "fixtures.hpp"
#include "io/metrics/metrics.hpp"
#include "job/memory_room.hpp"
#include "support/scratch.hpp"

namespace weft::test {
namespace {

using namespace std::string_literals;

TEST(Files, text_is_utf8_however_it_was_saved) {
  const Scratch scratch;
  const std::string text = "\u00e9\r\n\U0001F600";
  EXPECT_EQ(io::read_text(scratch.write("plain", text)), text);
  EXPECT_EQ(io::read_text(scratch.write("marked", "\xef\xbb\xbf" + text)), text);
  EXPECT_EQ(io::read_text(scratch.write("little", "\xff\xfe\xe9\0\r\0\n\0\x3d\xd8\0\xde"s)), text);
  EXPECT_EQ(io::read_text(scratch.write("big", "\xfe\xff\0\xe9\0\r\0\n\xd8\x3d\xde\0"s)), text);
  expect_refusal([&] { io::read_text(scratch.write("odd", "\xff\xfez")); }, "not valid at byte offset 2");
  expect_refusal([&] { io::read_text(scratch.write("lone", "\xff\xfe\0\xde"s)); },
                 "not valid at byte offset 2");
  EXPECT_EQ(io::read_text(scratch.write("wide", "\xff\xfe\0\0\xe9\0\0\0"s)), "\u00e9");
}

TEST(Files, what_cannot_be_read_is_refused_by_name) {
  const Scratch scratch;
  EXPECT_EQ(io::read_file(scratch.write("four", "1234"), 4), "1234");
  expect_refusal([&] { io::read_file(scratch / "four", 3); }, "four is larger than");
  expect_refusal([&] { io::read_file(scratch / "absent"); }, "absent does not exist");
  expect_refusal([&] { io::MappedFile{scratch / "absent"}; }, "absent does not exist");
  expect_refusal([&] { io::MappedFile{scratch.path()}; }, "is a folder");
  expect_refusal([&] { io::make_folders(scratch / "four/below"); }, "cannot create the folder");
}

TEST(Files, mapping_shows_the_bytes_even_of_an_empty_file) {
  const Scratch scratch;
  EXPECT_EQ(io::MappedFile(scratch.write("some", "a\0b"s)).bytes(), "a\0b"s);
  EXPECT_EQ(io::MappedFile(scratch.write("none", "")).bytes(), "");
}

TEST(Files, failed_atomic_write_leaves_the_old_content_and_nothing_else) {
  const Scratch scratch;
  io::write_atomically(scratch / "file", "old");
  const std::string failure =
      failure_on_full_disk(4, [&] { io::write_atomically(scratch / "file", "longer"); });
  EXPECT_TRUE(failure.starts_with("cannot write")) << failure;
  EXPECT_EQ(io::read_file(scratch / "file"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 1);
}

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

TEST(Metrics, resume_drops_later_rows_and_a_torn_line) {
  const Scratch scratch;
  const std::string kept = "{\"step\":1,\"loss\":null}\n{\"step\":2}\n{\"step\":2,\"valid_loss\":0.5}\n";
  const auto path = scratch.write("metrics.jsonl", kept + "{\"step\":3}\n{\"step\":4,\"lo");
  EXPECT_EQ(io::read_metrics(path).size(), 4);
  io::MetricsWriter writer(path, 2);
  writer.append(Json::object().set("step", 3).set("loss", 0.25));
  EXPECT_EQ(io::read_file(path), kept + "{\"step\":3,\"loss\":0.25}\n");
}

TEST(Metrics, first_start_begins_an_empty_file) {
  const Scratch scratch;
  EXPECT_TRUE(io::read_metrics(scratch / "absent").empty());
  const io::MetricsWriter writer(scratch.write("metrics.jsonl", "{\"step\":1}\n"), 0);
  EXPECT_EQ(io::read_file(scratch / "metrics.jsonl"), "");
}

TEST(Metrics, bad_line_before_the_end_is_refused_and_not_dropped) {
  const Scratch scratch;
  const auto path = scratch.write("metrics.jsonl", "{\"step\":1}\noops\n{\"step\":2}\n");
  expect_refusal([&] { io::MetricsWriter(path, 2); }, "metrics.jsonl, line 2");
}

TEST(Metrics, zeros_left_by_a_crash_do_not_block_a_resume) {
  const Scratch scratch;
  const auto path =
      scratch.write("metrics.jsonl", "{\"step\":1}\n" + std::string(20, '\0') + "3}\n{\"step\":4}\n");
  const io::MetricsWriter writer(path, 1);
  EXPECT_EQ(io::read_file(path), "{\"step\":1}\n");
}

TEST(MemoryRoom, is_the_least_that_the_machine_and_any_control_group_leave) {
  const Scratch scratch;
  scratch.write("proc/meminfo", "MemTotal:      900 kB\nMemAvailable:     8 kB\n");
  EXPECT_EQ(job::memory_room_bytes(scratch.path()), 8192);

  scratch.write("proc/self/cgroup", "4:memory:/job/task\n0::/job/task\n");
  scratch.write("sys/fs/cgroup/job/task/memory.max", "max\n");
  scratch.write("sys/fs/cgroup/job/memory.max", "5000\n");
  scratch.write("sys/fs/cgroup/job/memory.current", "4000\n");
  scratch.write("sys/fs/cgroup/job/memory.stat", "anon 3700\ninactive_file 200\nactive_file 100\n");
  EXPECT_EQ(job::memory_room_bytes(scratch.path()), 1300);

  scratch.write("sys/fs/cgroup/memory/job/task/memory.limit_in_bytes", "9223372036854771712\n");
  scratch.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n");
  scratch.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "600\n");
  scratch.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 50\n");
  EXPECT_EQ(job::memory_room_bytes(scratch.path()), 150);
}

}  // namespace
}  // namespace weft::test
