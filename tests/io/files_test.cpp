// Plain files and metrics.jsonl.
#include "io/files.hpp"

#include <gtest/gtest.h>

#include <fcntl.h>

#include "fixtures.hpp"
#include "io/metrics/metrics.hpp"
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

TEST(Files, a_lock_keeps_others_out_until_its_descriptor_is_closed) {
  const Scratch scratch;
  std::optional<io::Descriptor> holder = io::open_lock_file(scratch / "lock");
  ASSERT_TRUE(holder->try_lock());
  const io::Descriptor other(scratch / "lock", O_RDONLY);
  EXPECT_FALSE(other.try_lock(/*shared=*/true));
  holder.reset();
  EXPECT_TRUE(other.try_lock());
  EXPECT_TRUE(io::open_lock_file(scratch / "absent/lock").try_lock());
}

int count_rows(const fs::path& path) {
  int rows = 0;
  io::for_each_metrics_row(path, [&](const Json&) { ++rows; });
  return rows;
}

TEST(Metrics, resume_drops_later_rows_and_a_torn_line) {
  const Scratch scratch;
  const std::string kept = "{\"step\":1,\"loss\":null}\n{\"step\":2}\n{\"step\":2,\"valid_loss\":0.5}\n";
  const auto path = scratch.write("metrics.jsonl", kept + "{\"step\":3}\n{\"step\":4,\"lo");
  EXPECT_EQ(count_rows(path), 4);
  io::MetricsWriter writer(path, 2);
  writer.append(Json::object().set("step", 3).set("loss", 0.25));
  EXPECT_EQ(io::read_file(path), kept + "{\"step\":3,\"loss\":0.25}\n");
}

TEST(Metrics, first_start_begins_an_empty_file) {
  const Scratch scratch;
  EXPECT_EQ(count_rows(scratch / "absent"), 0);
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

}  // namespace
}  // namespace weft::test
