// Records are found wherever blocks and ranges cut them, and parts join to one result however they were made.
#include "io/records/records.hpp"

#include <gtest/gtest.h>

#include <random>

#include "base/error.hpp"
#include "data/tokenize/tokenize_job.hpp"
#include "data/tokenize/work_split.hpp"
#include "io/tokens/formats.hpp"
#include "support/scratch.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;

class DrippingSource final : public io::ByteSource {
 public:
  DrippingSource(std::string bytes, uint32_t seed) : bytes_(std::move(bytes)), random_(seed) {}

 private:
  std::string_view produce() override {
    const std::string_view piece = std::string_view(bytes_).substr(offset_, 1 + random_() % 7);
    offset_ += piece.size();
    return piece;
  }

  std::string bytes_;
  size_t offset_ = 0;
  std::mt19937 random_;
};

void add_texts(const io::RawFile& file, io::RecordReader& reader, Texts& texts) {
  while (const std::optional<io::Record> record = reader.next()) {
    io::use_record(file, *record, [&](const Json& object) { texts.push_back(object.get_string("text")); });
  }
}

Texts texts_in(const char* name, std::string bytes, uint32_t seed = 0) {
  const io::RawFile file{name, 0, "stamp"};
  Texts texts;
  add_texts(file, *io::read_records(file, std::make_unique<DrippingSource>(std::move(bytes), seed)), texts);
  return texts;
}

Texts awkward_texts(std::mt19937& random, size_t count) {
  const Texts pieces{"a", "\"", "\\", "}", "{", "]", "[", ",", "\n", "é", "🙂", " "};
  Texts texts(count);
  for (std::string& text : texts) {
    for (auto left = random() % 9; left > 0; --left) text += pieces[random() % pieces.size()];
  }
  return texts;
}

Json record_of(const std::string& text) {
  return Json::object().set("other", Json::array().push(Json::object().set(text, 1))).set("text", text);
}

std::string untidy_lines(const Texts& texts, std::mt19937& random) {
  const Texts line_ends{"\n", "\r\n", "\n\n", "\r\n \t\r\n"};
  std::string lines = random() % 2 == 0 ? "\xef\xbb\xbf" : "";
  for (size_t i = 0; i < texts.size(); ++i) {
    lines += record_of(texts[i]).dump();
    if (i + 1 < texts.size() || random() % 2 == 0) lines += line_ends[random() % line_ends.size()];
  }
  return lines;
}

// A zstd frame of one raw block, from RFC 8878.
std::string zstd_frame(std::string_view bytes) {
  const size_t header = bytes.size() << 3 | 1;
  std::string frame("\x28\xb5\x2f\xfd\x00\x50", 6);
  for (const int shift : {0, 8, 16}) frame += static_cast<char>(header >> shift);
  return frame += bytes;
}

TEST(Records, every_form_gives_the_same_texts_wherever_blocks_end) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const Texts texts = awkward_texts(random, random() % 6);
    Json array = Json::array();
    for (const std::string& text : texts) array.push(record_of(text));
    const std::string lines = untidy_lines(texts, random);
    const size_t cut = random() % (lines.size() + 1);
    EXPECT_EQ(texts_in("x.jsonl", lines, seed), texts);
    EXPECT_EQ(texts_in("x.json", lines, seed), texts);
    EXPECT_EQ(texts_in("x.json", array.dump(static_cast<int>(seed % 3)), seed), texts);
    EXPECT_EQ(texts_in("x.jsonl.zst", zstd_frame(lines.substr(0, cut)) + zstd_frame(lines.substr(cut)), seed),
              texts);
  }
}

TEST(Records, ranges_hold_each_line_once_wherever_they_are_cut) {
  const Scratch folder;
  for (uint32_t seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const Texts texts = awkward_texts(random, 5);
    const io::RawFile file = io::examine_file(folder.write("x.jsonl", untidy_lines(texts, random)));
    Texts found;
    const int64_t step = 4 + seed;
    for (int64_t begin = 0; begin < file.bytes; begin += step) {
      add_texts(file, *io::read_record_range(file, begin, begin + step), found);
    }
    EXPECT_EQ(found, texts);
  }
}

TEST(Records, damaged_files_are_read_or_refused_by_name) {
  int refusals = 0;
  for (uint32_t seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    std::string bytes = untidy_lines(awkward_texts(random, 3), random);
    if (seed % 4 == 1) bytes = fmt::format("[{0},\n{0}]", record_of("a\"]").dump(1));
    if (seed % 4 == 2) bytes = zstd_frame(bytes);
    if (seed % 4 == 3) bytes.insert(0, seed % 8 == 3 ? "\xff\xfe" : "\x1f\x8b\x08");
    bytes[random() % bytes.size()] = static_cast<char>(random());
    if (random() % 3 == 0) bytes.resize(random() % bytes.size());
    try {
      texts_in(seed % 3 == 0 ? "x.json" : "x.jsonl", bytes, seed);
    } catch (const InputError& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("x.json")) << error.what();
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 1000);
}

TEST(Records, a_bad_one_is_refused_by_line) {
  const auto refuses = [](const char* name, const std::string& bytes, std::string_view message) {
    expect_refusal([&] { texts_in(name, bytes); }, message);
  };
  const std::string good = R"({"text": "a"})";
  refuses("x.jsonl", good + "\n\n{\"text\": 1}", "x.jsonl, line 3: text");
  refuses("x.jsonl", good + "\n7", "x.jsonl, line 2: a record must be an object");
  refuses("x.jsonl", good + '\0' + good, "x.jsonl, line 1: the record holds a zero byte");
  refuses("x.jsonl", "{\"a\":" + std::string(1000, '['), "nests deeper than 128");
  refuses("x.json", "[" + good + ",\n{\n\"text\" 1}]", "x.json, line 3: not valid JSON");
  refuses("x.json", "[" + good + ",{}]", "x.json, line 1 (record 2)");
  refuses("x.json", "[" + good + "\n" + good + "]", "x.json, line 2: found '{', and expected a comma");
  refuses("x.json", "[" + good, "found the end of the file");
  refuses("x.json", "[" + good + "]" + good, "nothing after the end of the array");
  refuses("x.jsonl.zst", zstd_frame(good).substr(0, 12), "truncated");
}

TEST(Records, an_endless_one_is_refused_at_the_limit) {
  class Endless final : public io::ByteSource {
    std::string_view produce() override { return block_; }
    std::string block_ = std::string(1 << 20, 'a');
  };
  const io::RawFile file{"x.jsonl", 0, "stamp"};
  Texts texts;
  expect_refusal([&] { add_texts(file, *io::read_records(file, std::make_unique<Endless>()), texts); },
                 "line 1: the record is larger");
  const io::Record crowded{.json = std::string(io::kRecordLimitValues + 1, ','), .line = 1};
  expect_refusal([&] { io::use_record(file, crowded, [](const Json&) {}); }, "more than 4,000,000 values");
}

TEST(Spans, ranks_share_even_one_file_that_must_be_read_from_its_start) {
  const std::vector<io::RawFile> files{{"a.jsonl", 100'000'000, "stamp"},
                                       {"b.jsonl.gz", 100'000'000, "stamp"}};
  for (size_t index = 0; index < files.size(); ++index) {
    const std::vector<data::InputSpan> spans =
        data::cut_into_spans({files[index]}, index == 0 ? "\1" : std::string(1, 0), 1 << 20);
    int64_t bytes = 0;
    for (int rank = 0; rank < 7; ++rank) {
      const int64_t before = bytes;
      for (const data::SpanShare& share : data::assign_spans({files[index]}, spans, 1 << 20, rank, 7)) {
        bytes += spans[share.span].bytes / share.team;
      }
      EXPECT_NEAR(static_cast<double>(bytes - before), 1e8 / 7, 1 << 20);
    }
  }
}

class Parts : public testing::Test {
 protected:
  Parts() {
    std::mt19937 random(1);
    const std::string lines = untidy_lines(awkward_texts(random, 100), random);
    paths_ = {folder_.write("a.jsonl", lines), folder_.write("b.txt", "short\r\n"),
              folder_.write("c.json", lines), folder_.write("d.txt", lines)};
    fs::create_directory(folder_ / "parts");
  }

  data::TokenizeTotals tokenize(int threads, int64_t part_bytes, int32_t end_token = 256) {
    std::vector<io::RawFile> files;
    files.reserve(paths_.size());
    for (const fs::path& path : paths_) files.push_back(io::examine_file(path));
    data::RawInput input(files, data::RecordShape());
    const data::RecordEncoder encoder(*tokenizer_, {.end_token = end_token}, false);
    return tokenize_files(*job::make_solo_job(), input, encoder,
                          {folder_ / "out", folder_ / "parts", {}, threads, part_bytes});
  }

  std::string result() const {
    return io::read_file(folder_ / "out.bin") + io::read_file(folder_ / "out.idx");
  }
  std::vector<fs::path> parts() const { return {fs::directory_iterator(folder_ / "parts"), {}}; }

  Scratch folder_;
  std::vector<fs::path> paths_;
  std::shared_ptr<const text::Tokenizer> tokenizer_ = text::load_tokenizer("bytes");
};

TEST_F(Parts, their_size_and_the_threads_do_not_show_in_the_result) {
  EXPECT_EQ(tokenize(1, 0).documents, 202);
  const std::string expected = result();
  for (const int64_t part_bytes : {20, 333, 4000}) {
    EXPECT_EQ(tokenize(3, part_bytes).reused_parts, 0);
    EXPECT_EQ(result(), expected);
  }
}

TEST_F(Parts, only_sound_ones_of_the_same_input_and_settings_are_reused) {
  tokenize(2, 500);
  const std::string expected = result();
  const std::vector<fs::path> all = parts();
  fs::remove(all[0]);
  fs::resize_file(all[1], fs::file_size(all[1]) / 2);
  std::string flipped = io::read_file(all[2]);
  flipped[flipped.size() / 2] ^= 1;
  folder_.write(all[2], flipped);
  EXPECT_EQ(tokenize(1, 500).reused_parts, std::ssize(all) - 3);
  EXPECT_EQ(result(), expected);

  EXPECT_EQ(tokenize(1, 500, 10).reused_parts, 0);
  folder_.write("b.txt", "SHORT\r\n");
  EXPECT_EQ(tokenize(1, 500).reused_parts, std::ssize(all) - 1);
  EXPECT_NE(result(), expected);
}

TEST_F(Parts, the_first_bad_record_is_reported_and_the_older_file_stays) {
  tokenize(1, 0);
  const std::string older = result();
  std::string lines;
  for (int line = 1; line <= 300; ++line) lines += line >= 170 ? "{}\n" : "{\"text\": \"a\"}\n";
  folder_.write("a.jsonl", lines);
  folder_.write("c.json", "[}");
  for (const int64_t part_bytes : {0, 100}) {
    expect_refusal([&] { tokenize(4, part_bytes); }, "a.jsonl, line 170: the record has no \"text\"");
  }
  EXPECT_EQ(result(), older);
}

}  // namespace
}  // namespace weft::test
