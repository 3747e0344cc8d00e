// Token files, raw text with its cache, and synthetic data.
#include "data/open_corpus.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>

#include "data/tokenize/token_cache.hpp"
#include "io/files.hpp"
#include "io/tokens/formats.hpp"
#include "support/scratch.hpp"
#include "support/token_files.hpp"
#include "support/toy_tokenizer.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using Ids = std::vector<int32_t>;
using Flags = std::vector<uint8_t>;

struct Window {
  Ids ids;
  Flags starts;
};

Window read(const io::Corpus& corpus, int64_t begin, int64_t count) {
  Window window{Ids(count), Flags(count, 7)};
  corpus.read(begin, window.ids, window.starts);
  return window;
}

Ids read_all(const io::Corpus& corpus) { return read(corpus, 0, corpus.token_count()).ids; }

std::string little_endian(const std::vector<int64_t>& values, int width) {
  std::string bytes;
  for (const int64_t value : values) bytes.append(reinterpret_cast<const char*>(&value), width);
  return bytes;
}

// By default the documents are {1, 2, 3, 4, 5} in two sequences, an empty one, and {6, 7}.
struct Index {
  int64_t version = 1;
  int64_t type = 8;
  std::vector<int64_t> lengths{3, 2, 0, 2};
  std::vector<int64_t> offsets{0, 6, 10, 10};
  std::vector<int64_t> bounds{0, 2, 3, 4};

  std::string bytes() const {
    return std::string("MMIDIDX\0\0", 9) + little_endian({version}, 8) + little_endian({type}, 1) +
           little_endian({std::ssize(lengths), std::ssize(bounds)}, 8) + little_endian(lengths, 4) +
           little_endian(offsets, 8) + little_endian(bounds, 8);
  }
};

class TokenFile : public testing::Test {
 protected:
  std::unique_ptr<io::Corpus> open(const std::string& index, int width = 2, int64_t vocab_size = 8) const {
    folder_.write("a.b.idx", index);
    folder_.write("a.b.bin", little_endian({1, 2, 3, 4, 5, 6, 7}, width));
    return data::open_corpus(folder_ / "a.b", {vocab_size});
  }

  Scratch folder_;
};

TEST_F(TokenFile, every_integer_type_reads_alike_from_any_position) {
  const Ids ids{1, 2, 3, 4, 5, 6, 7};
  const Flags starts{1, 0, 0, 0, 0, 1, 0};
  for (const auto& [type, width] : {std::pair{1, 1}, {2, 1}, {3, 2}, {4, 4}, {5, 8}, {8, 2}}) {
    const auto corpus =
        open(Index{.type = type, .offsets = {0, 3 * width, 5 * width, 5 * width}}.bytes(), width);
    EXPECT_EQ(corpus->token_count(), 7);
    EXPECT_EQ(corpus->document_count(), 3);
    for (int begin = 0; begin < 7; ++begin) {
      for (int end = begin; end <= 7; ++end) {
        const Window window = read(*corpus, begin, end - begin);
        EXPECT_EQ(window.ids, Ids(ids.begin() + begin, ids.begin() + end));
        EXPECT_EQ(window.starts, Flags(starts.begin() + begin, starts.begin() + end));
      }
    }
  }
}

TEST_F(TokenFile, the_writer_gives_megatrons_bytes_and_only_on_commit) {
  io::MegatronWriter writer(folder_ / "w", 65535, 3);
  for (const Ids& document : {Ids{1, 2, 3, 4, 5}, Ids{}, Ids{6, 65535}}) {
    write_document(writer, document, 65535);
  }
  EXPECT_FALSE(fs::exists(folder_ / "w.bin"));
  writer.commit();
  EXPECT_EQ(io::read_file(folder_ / "w.idx"), Index{}.bytes());
  EXPECT_EQ(io::read_file(folder_ / "w.bin"), little_endian({1, 2, 3, 4, 5, 6, 65535}, 2));
}

TEST_F(TokenFile, ids_above_16_bits_do_not_wrap) {
  io::MegatronWriter writer(folder_ / "w", 65536);
  write_document(writer, Ids{65536, 1}, 65536);
  writer.commit();
  for (const char* name : {"w", "w.bin", "w.idx"}) {
    EXPECT_EQ(read_all(*data::open_corpus(folder_ / name, {70000})), (Ids{65536, 1}));
  }
}

TEST_F(TokenFile, positions_pass_32_bits) {
  constexpr int64_t kLong = 2'000'000'000;
  folder_.write("big.idx",
                Index{1, 1, {kLong, kLong, kLong, 1}, {0, kLong, 2 * kLong, 3 * kLong}, {0, 3, 4}}.bytes());
  fs::resize_file(folder_.write("big.bin", ""), 3 * kLong);  // Sparse.
  std::ofstream(folder_ / "big.bin", std::ios::app) << '\5';
  const Window window = read(*data::open_corpus(folder_ / "big", {8}), 3 * kLong - 1, 2);
  EXPECT_EQ(window.ids, (Ids{0, 5}));
  EXPECT_EQ(window.starts, (Flags{0, 1}));
}

TEST_F(TokenFile, damage_at_the_ends_is_refused_at_open) {
  const std::string good = Index{}.bytes();
  for (size_t size = 0; size < good.size(); ++size)
    expect_refusal([&] { open(good.substr(0, size)); }, "a.b.idx");
  expect_refusal([&] { open("X" + good.substr(1)); }, "magic");
  expect_refusal([&] { open(Index{.version = 2}.bytes()); }, "version 2");
  expect_refusal([&] { open(Index{.type = 7}.bytes()); }, "token type 7");
  expect_refusal([&] { open(Index{.bounds = {0, 3}}.bytes()); }, "cover sequences 0 to 3");
  expect_refusal([&] { open(good, 1); }, "a.b.bin has 7 bytes");
}

TEST_F(TokenFile, damage_inside_is_refused_as_it_is_read) {
  for (const Index& index :
       {Index{.lengths = {2, 2, 0, 2}}, Index{.offsets = {0, 600, 10, 10}}, Index{.offsets = {0, 5, 10, 10}},
        Index{.offsets = {0, 12, 10, 10}}, Index{.bounds = {0, 9, 3, 4}}, Index{.bounds = {0, 4, 1, 4}}}) {
    const auto corpus = open(index.bytes());
    expect_refusal([&] { read_all(*corpus); }, "a.b.idx is damaged");
  }
}

TEST_F(TokenFile, an_id_outside_the_vocabulary_is_located) {
  const auto corpus = open(Index{}.bytes(), 2, 7);
  EXPECT_EQ(read(*corpus, 5, 1).ids, Ids{6});
  expect_refusal([&] { read_all(*corpus); }, "a.b.bin: token 6 (in document 2,");
}

TEST_F(TokenFile, identity_follows_the_data_and_not_the_path) {
  const std::string identity = open(Index{}.bytes())->identity();
  fs::rename(folder_ / "a.b.idx", folder_ / "moved.idx");
  fs::rename(folder_ / "a.b.bin", folder_ / "moved.bin");
  EXPECT_EQ(data::open_corpus(folder_ / "moved", {8})->identity(), identity);
  folder_.write("moved.bin", little_endian({1, 2, 3, 0, 5, 6, 7}, 2));
  EXPECT_NE(data::open_corpus(folder_ / "moved", {8})->identity(), identity);
}

TEST_F(TokenFile, other_paths_are_told_what_works) {
  expect_refusal([&] { data::open_corpus(folder_.write("x.png", "\x89PNG"), {8}); }, "x.png is not text");
  expect_refusal([&] { data::open_corpus(folder_.path(), {8}); }, "is a folder with no data");
  expect_refusal([&] { data::open_corpus(folder_ / "absent.txt", {8}); }, "absent.txt cannot be opened");
  expect_refusal([&] { data::open_corpus(folder_.write("x.bin", "1"), {8}); }, "x.idx is missing");
  expect_refusal([&] { data::open_corpus(folder_.write("x.txt", "1"), {8}); }, "data.tokenizer");
}

// Counts its encodings, and can end its process in the middle of one.
class WatchedTokenizer final : public text::Tokenizer {
 public:
  mutable int encodings = 0;
  bool dies = false;

  void encode_stream(const TextSource& source, std::string_view origin, int64_t first_byte,
                     const IdSink& sink) const override {
    ++encodings;
    toy_->encode_stream(source, origin, first_byte, sink);
    if (dies) std::raise(SIGKILL);
  }
  std::string decode(std::span<const int32_t> ids) const override { return toy_->decode(ids); }
  Ids encode(std::string_view text, std::string_view origin) const override {
    return toy_->encode(text, origin);
  }
  Ids encode_bare(std::string_view text, std::string_view origin) const override {
    return toy_->encode_bare(text, origin);
  }
  text::IdsWithOffsets encode_with_offsets(std::string_view text, std::string_view origin) const override {
    return toy_->encode_with_offsets(text, origin);
  }
  std::string decode_start(std::span<const int32_t> ids) const override { return toy_->decode_start(ids); }
  std::optional<int32_t> id_of(std::string_view token) const override { return toy_->id_of(token); }
  bool takes_any_bytes() const override { return false; }
  int64_t vocab_size() const override { return toy_->vocab_size(); }
  std::optional<int32_t> end_token() const override { return toy_->end_token(); }
  const std::string& fingerprint() const override { return toy_->fingerprint(); }
  const text::TokenizerFiles& files() const override { return toy_->files(); }

 private:
  std::shared_ptr<const text::Tokenizer> toy_ = toy_tokenizer();
};

class RawText : public testing::Test {
 protected:
  RawText() { setenv("WEFT_CACHE_DIR", (folder_ / "cache").c_str(), 1); }

  std::unique_ptr<io::Corpus> open(std::string_view text,
                                   std::shared_ptr<const text::Tokenizer> tokenizer = nullptr) const {
    return data::open_corpus(folder_.write("in/x.txt", text),
                             {300, 0, [&] { return tokenizer ? tokenizer : watched_; }});
  }

  std::vector<fs::path> list(const char* name) const { return {fs::directory_iterator(folder_ / name), {}}; }

  // The child's exit status is its count of encodings, or 100 if it read the wrong ids.
  pid_t start_reader(const fs::path& text, const Ids& expected) const {
    const pid_t child = fork();
    if (child != 0) return child;
    try {
      _exit(read_all(*data::open_cached_text({text}, *watched_, {300})) == expected ? watched_->encodings
                                                                                    : 100);
    } catch (const std::exception&) {
      _exit(100);
    }
  }

  Scratch folder_;
  std::shared_ptr<WatchedTokenizer> watched_ = std::make_shared<WatchedTokenizer>();
};

TEST_F(RawText, is_one_document_whatever_its_encoding) {
  const std::vector<std::string> texts{
      "ab\r\n🙂", "\xef\xbb\xbf" + std::string("ab\r\n🙂"),
      little_endian({0xfeff, 'a', 'b', '\r', '\n', 0xd83d, 0xde42}, 2),
      little_endian({0xfffe, 0x6100, 0x6200, 0xd00, 0xa00, 0x3dd8, 0x42de}, 2)};
  for (const std::string& text : texts) {
    const auto corpus = open(text);
    EXPECT_EQ(read_all(*corpus), (Ids{kAb, '\r', '\n', 0xf0, 0x9f, 0x99, 0x82, kEnd}));
    EXPECT_EQ(read(*corpus, 0, 8).starts, (Flags{1, 0, 0, 0, 0, 0, 0, 0}));
    EXPECT_EQ(corpus->identity(), open(texts[0])->identity());
  }
  EXPECT_EQ(list("in").size(), 1);
}

TEST_F(RawText, several_blocks_give_the_ids_of_the_whole) {
  std::string text;
  std::string utf16 = little_endian({0xfeff}, 2);
  const std::string unit = little_endian({0xd83d, 0xde42}, 2);
  for (int i = 0; i < 300'000; ++i) {
    text += i % 5 == 0 ? "  🙂" : "🙂";
    utf16 += i % 5 == 0 ? little_endian({' ', ' '}, 2) + unit : unit;
  }
  Ids expected = toy_tokenizer()->encode(text);
  expected.push_back(kEnd);
  EXPECT_TRUE(read_all(*open(text)) == expected);
  EXPECT_TRUE(read_all(*open(utf16)) == expected);
}

TEST_F(RawText, broken_encodings_are_located_unless_the_tokenizer_takes_bytes) {
  expect_refusal([&] { open("\xef\xbb\xbfxy\xff"); }, "x.txt is not valid UTF-8 at byte offset 5");
  expect_refusal([&] { open(little_endian({0xfeff, 'a', 0xd83d, 'b'}, 2)); }, "byte offset 4");
  EXPECT_EQ(read_all(*open("\xff\xfez", text::load_tokenizer("bytes"))), (Ids{255, 254, 'z', 256}));
}

TEST_F(RawText, the_cache_is_keyed_by_content_and_tokenizer) {
  const std::string identity = open("ab")->identity();
  EXPECT_EQ(read_all(*open("ab")), (Ids{kAb, kEnd}));
  EXPECT_EQ(watched_->encodings, 1);
  EXPECT_EQ(read_all(*open("bc")), (Ids{kBc, kEnd}));
  EXPECT_NE(open("bc")->identity(), identity);
  EXPECT_EQ(read_all(*open("ab", text::load_tokenizer("bytes"))), (Ids{'a', 'b', 256}));
}

TEST_F(RawText, a_damaged_entry_is_rebuilt) {
  open("ab");
  for (const fs::path& file : list("cache")) {
    if (file.extension() == ".lock") continue;
    std::fstream(file, std::ios::in | std::ios::out) << '\7';
    EXPECT_EQ(read_all(*open("ab")), (Ids{kAb, kEnd}));
    fs::remove(file);
    EXPECT_EQ(read_all(*open("ab")), (Ids{kAb, kEnd}));
  }
  EXPECT_EQ(watched_->encodings, 9);
}

TEST_F(RawText, after_a_killed_build_many_processes_share_one_build) {
  const fs::path text = folder_.write("x.txt", std::string(200'000, 'a'));
  Ids expected(50'000, kAaaa);
  expected.push_back(kEnd);
  int status = 0;
  watched_->dies = true;
  waitpid(start_reader(text, expected), &status, 0);
  ASSERT_TRUE(WIFSIGNALED(status));

  watched_->dies = false;
  std::vector<pid_t> children(6);
  for (pid_t& child : children) child = start_reader(text, expected);
  int encodings = 0;
  for (const pid_t child : children) {
    waitpid(child, &status, 0);
    encodings += WIFEXITED(status) ? WEXITSTATUS(status) : 100;
  }
  EXPECT_EQ(encodings, 1);
  EXPECT_EQ(list("cache").size(), 5);  // The entry's four files and its lock.
}

TEST_F(RawText, an_unusable_cache_folder_gives_way_to_the_next) {
  setenv("WEFT_CACHE_DIR", (folder_.write("file", "") / "below").c_str(), 1);
  setenv("XDG_CACHE_HOME", (folder_ / "xdg").c_str(), 1);
  open("ab");
  unsetenv("XDG_CACHE_HOME");
  EXPECT_EQ(list("xdg/weft").size(), 5);
}

TEST(Synthetic, ids_are_uniform_and_depend_on_seed_and_position_alone) {
  const auto corpus = data::open_corpus("synthetic", {10, 1});
  const int64_t far = 281'474'976'000'000;
  const Window window = read(*corpus, far, 10'000);
  EXPECT_EQ(corpus->token_count(), int64_t{1} << 48);
  EXPECT_EQ(read(*corpus, far + 9000, 1000).ids, Ids(window.ids.begin() + 9000, window.ids.end()));
  EXPECT_NE(read(*data::open_corpus("synthetic", {10, 2}), far, 10'000).ids, window.ids);
  EXPECT_EQ(read(*corpus, 999, 3).starts, (Flags{0, 1, 0}));
  // Five standard deviations of a binomial count.
  for (int id = 0; id < 10; ++id) EXPECT_NEAR(std::ranges::count(window.ids, id), 1000, 150);
}

}  // namespace
}  // namespace weft::test
