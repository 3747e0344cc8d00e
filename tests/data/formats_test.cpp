// The token formats beside Megatron's, folders of shards, and the recorded tokenizer.
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "base/error.hpp"
#include "base/json.hpp"
#include "data/open_corpus.hpp"
#include "data/tokenizer_fit.hpp"
#include "io/tokens/formats.hpp"
#include "support/scratch.hpp"
#include "support/token_files.hpp"
#include "support/toy_tokenizer.hpp"

namespace weft::test::token_formats {
namespace {

namespace fs = std::filesystem;
using Numbers = std::vector<int64_t>;
using Documents = std::vector<Numbers>;  // A negative id is not trained on.

constexpr int32_t kDelimiter = 9;

std::string packed(const Numbers& values, int width) {
  std::string bytes;
  for (const int64_t value : values) bytes.append(reinterpret_cast<const char*>(&value), width);
  return bytes;
}

std::string llmc_header(int64_t count, int width) {
  Numbers header = width == 2 ? Numbers{20240520, 1, count} : Numbers{20240801, 7, count};
  header.resize(256);
  return packed(header, 4);
}

std::string npy(const Numbers& values, int width, bool by_columns = false) {
  const std::string header = fmt::format("{{'descr': '<i{}', 'fortran_order': {}, 'shape': ({}, 2), }}  \n",
                                         width, by_columns ? "True" : "False", values.size() / 2);
  return "\x93NUMPY" + packed({width / 4, 0}, 1) + packed({std::ssize(header)}, width / 2) + header +
         packed(values, width);
}

// The ids, negative where they are not trained on, and the positions at which documents start.
struct Stream {
  Numbers ids, starts;
  bool operator==(const Stream&) const = default;
};

Stream stream_of(const io::Corpus& corpus, int64_t begin, int64_t end) {
  std::vector<int32_t> ids(end - begin);
  std::vector<uint8_t> marks(end - begin, 0xff);
  corpus.read(begin, ids, marks);
  Stream stream;
  for (int64_t i = 0; i < end - begin; ++i) {
    stream.ids.push_back((marks[i] & io::kNoLoss) != 0 ? -ids[i] : ids[i]);
    if ((marks[i] & io::kStartsDocument) != 0) stream.starts.push_back(begin + i);
  }
  return stream;
}

Stream stream_of(const io::Corpus& corpus) { return stream_of(corpus, 0, corpus.token_count()); }

class TokenFormats : public testing::Test {
 protected:
  std::unique_ptr<io::Corpus> open(const std::string& name,
                                   std::shared_ptr<const text::Tokenizer> tokenizer = {}) const {
    return data::open_corpus(
        folder_ / name, {.vocab_size = 100, .tokenizer = [&] { return tokenizer; }, .delimiter = kDelimiter});
  }

  void expect_refused(const std::string& name, std::string_view message) const {
    expect_refusal([&] { stream_of(*open(name)); }, message);
  }

  void write_llmc(const std::string& name, const Numbers& ids, int width = 2) const {
    folder_.write(name + ".bin", llmc_header(std::ssize(ids), width) + packed(ids, width));
  }

  void write_datatrove(const std::string& name, const Documents& documents, int width = 2) const {
    Numbers ids, ends, scored;
    for (const Numbers& document : documents) {
      for (const int64_t id : document) {
        ids.push_back(std::abs(id));
        scored.push_back(id < 0 ? 0 : 1);
      }
      ends.push_back(std::ssize(ids));
    }
    folder_.write(name + ".ds", packed(ids, width));
    folder_.write(name + ".ds.index", packed(ends, 8));
    folder_.write(name + ".ds.loss", packed(scored, 1));
    folder_.write(name + ".ds.metadata", fmt::format("a|b|{}\n{}\n0.0 T", width, ids.size()));
  }

  void write_internevo(const std::string& name, const Documents& documents, int width = 4) const {
    std::string text;
    Numbers table;
    for (const Numbers& document : documents) {
      table.insert(table.end(), {std::ssize(text), std::ssize(document)});
      text += fmt::format(R"({{"a": {{"tokens": [1]}}, "b": "tokens", "c\"": "]", "tokens": {}}}{})",
                          Json::array_of(document).dump(), width == 4 ? "\n" : "\r\n");
    }
    folder_.write(name + ".bin", text);
    folder_.write(name + ".bin.meta", npy(table, width));
  }

  void write_megatron(const std::string& name, const io::TokenFileInfo& info) const {
    folder_.write(name + ".info", io::format_token_info(info));
    io::MegatronWriter writer(folder_ / name, 99);
    write_document(writer, std::vector<int32_t>{1, 2, 3}, 99);
    writer.commit();
  }

  Scratch folder_;
};

TEST_F(TokenFormats, any_window_of_random_shards_reads_back) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 12; ++trial) {
    const std::string name = std::to_string(trial);
    Stream whole;
    for (int shard = 0; shard < 4; ++shard) {
      Documents documents(shard == trial % 4 ? 0 : random() % 150);
      for (Numbers& document : documents) {
        whole.starts.push_back(std::ssize(whole.ids));
        document.resize(random() % 5);
        for (int64_t& id : document) whole.ids.push_back(id = static_cast<int64_t>(random() % 199) - 99);
      }
      const std::string path = fmt::format("{}/{}/x", name, shard);
      const int scale = 1 + shard % 2;
      trial % 3 == 0 ? write_datatrove(path, documents, 2 * scale)
                     : write_internevo(path, documents, 4 * scale);
    }
    const auto corpus = open(name);
    ASSERT_EQ(corpus->token_count(), std::ssize(whole.ids));
    ASSERT_EQ(corpus->document_count(), std::ssize(whole.starts));
    for (int64_t i = 0; i < corpus->document_count(); ++i)
      ASSERT_EQ(corpus->document_start(i), whole.starts[i]);
    for (int window = 0; window < 50; ++window) {
      const auto begin = static_cast<int64_t>(random() % (whole.ids.size() + 1));
      const int64_t end = std::min(corpus->token_count(), begin + static_cast<int64_t>(random() % 300));
      Stream expected{{whole.ids.begin() + begin, whole.ids.begin() + end}, {}};
      for (int64_t at = begin; at < end; ++at) {
        if (std::ranges::binary_search(whole.starts, at)) expected.starts.push_back(at);
      }
      ASSERT_EQ(stream_of(*corpus, begin, end), expected);
    }
  }
}

TEST_F(TokenFormats, random_damage_is_read_or_refused_by_name) {
  const Documents documents{{1, -2, 3}, {}, {4, 5}};
  write_datatrove("d/x", documents);
  write_internevo("i/x", documents);
  write_llmc("l/x", {9, 1, 2});
  write_megatron("m/x", {.tokenizer = "0"});
  std::mt19937 random(2);
  for (const char* name : {"d", "i", "l", "m"}) {
    for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(folder_ / name), {})) {
      const std::string good = io::read_file(file);
      for (int trial = 0; trial < 100; ++trial) {
        std::string bad = good;
        bad[random() % std::min<size_t>(bad.size(), 200)] = static_cast<char>(random());
        if (trial % 4 == 0) bad.resize(random() % bad.size());
        folder_.write(file, bad);
        try {
          stream_of(*open(name));
        } catch (const InputError& error) {
          EXPECT_NE(std::string(error.what()).find("/x."), std::string::npos) << error.what();
        }
      }
      folder_.write(file, good);
    }
  }
}

TEST_F(TokenFormats, llmc_documents_begin_at_the_delimiter_and_run_across_shards) {
  const Stream expected{{9, 1, 2, 3, 9, 4, 9, 5}, {0, 4, 6}};
  write_llmc("a/0", {9, 1, 2});
  write_llmc("a/1", {3, 9, 4}, 4);
  write_llmc("a/2", {9, 5});
  const auto corpus = open("a");
  EXPECT_EQ(stream_of(*corpus), expected);
  ASSERT_EQ(corpus->document_count(), 3);
  EXPECT_EQ(corpus->document_start(1), 4);
  EXPECT_EQ(corpus->document_start(3), 8);
  EXPECT_EQ(stream_of(*open("a/1")).starts, (Numbers{0, 1}));

  const io::ShardOpener opener = [&](int64_t index, bool continues) {
    return io::open_llmc(folder_ / fmt::format("a/{}.bin", index), 100, kDelimiter, continues);
  };
  const auto reopening = io::join_shards("a", {}, 3, opener, [](const io::TokenShard&) {}, 1);
  EXPECT_EQ(stream_of(*reopening), expected);
  EXPECT_EQ(reopening->identity(), corpus->identity());
}

TEST_F(TokenFormats, llmc_files_for_llama_3_are_cut_at_its_start_token) {
  write_llmc("x", {5, 128000, 6, 128000}, 4);
  const auto corpus = data::open_corpus(folder_ / "x", {.vocab_size = 128256, .delimiter = 128001});
  EXPECT_EQ(stream_of(*corpus).starts, (Numbers{0, 1, 3}));
}

TEST_F(TokenFormats, old_datatrove_sets_need_no_metadata_and_no_index) {
  folder_.write("x.ds", packed({1, 9, 2, 9}, 2));
  EXPECT_EQ(stream_of(*open("x")), (Stream{{1, 9, 2, 9}, {0, 2}}));
  folder_.write("x.ds.index", packed({3, 4}, 8));
  EXPECT_EQ(stream_of(*open("x.ds.index")).starts, (Numbers{0, 3}));
  folder_.write("x.ds.metadata", "gpt2\r\n4\r\n4 T");
  EXPECT_EQ(open("x.ds")->token_count(), 4);
}

TEST_F(TokenFormats, a_numpy_table_may_be_stored_by_columns) {
  folder_.write("x.bin", "{\"tokens\":[1]}\n{\"tokens\":[ 2 , 0 ]}");
  folder_.write("x.bin.meta", npy({0, 15, 1, 2}, 4, true));
  EXPECT_EQ(stream_of(*open("x")), (Stream{{1, 2, 0}, {0, 1}}));
}

TEST_F(TokenFormats, positions_pass_32_bits) {
  constexpr int64_t kFar = 5'000'000'000;
  const auto write_sparse = [&](const char* name, const std::string& head, int64_t bytes,
                                const std::string& tail) {
    fs::resize_file(folder_.write(name, head), std::ssize(head) + bytes);
    std::ofstream(folder_ / name, std::ios::app) << tail;
  };
  write_sparse("l/0.bin", llmc_header(kFar + 2, 2), 2 * kFar, packed({9, 7}, 2));
  write_llmc("l/1", {8});
  EXPECT_EQ(stream_of(*open("l"), kFar - 1, kFar + 3), (Stream{{0, 9, 7, 8}, {kFar}}));

  write_sparse("d.ds", "", 2 * kFar, packed({6, 7}, 2));
  write_sparse("d.ds.loss", "", kFar, packed({0, 1}, 1));
  folder_.write("d.ds.index", packed({kFar, kFar + 2}, 8));
  EXPECT_EQ(stream_of(*open("d"), kFar, kFar + 2), (Stream{{-6, 7}, {kFar}}));

  write_sparse("i.bin", "", 2 * kFar, "{\"tokens\":[-6,7]}\n");
  folder_.write("i.bin.meta", npy({0, kFar, 2 * kFar, 2}, 8));
  EXPECT_EQ(stream_of(*open("i"), kFar, kFar + 2), (Stream{{-6, 7}, {kFar}}));
}

TEST_F(TokenFormats, damage_names_the_file) {
  folder_.write("l.bin", llmc_header(3, 2) + packed({1, 2}, 2));
  expect_refused("l", "l.bin is truncated");
  folder_.write("l.bin", packed({20240520, 7}, 4) + std::string(1016, '\0'));
  expect_refused("l", "l.bin has version 7");
  folder_.write("l.bin", std::string(1024, '\1'));
  expect_refused("l", "llm.c's magic");
  write_llmc("l", {1, 4'000'000'000}, 4);
  expect_refused("l", "l.bin: token 1 (counted from 0) has the id 4000000000");

  write_datatrove("d", {{1}, {2, 3}}, 4);
  folder_.write("d.ds.index", packed({7, 3}, 8));
  expect_refused("d", "d.ds.index is damaged");
  folder_.write("d.ds.loss", "\1");
  expect_refused("d", "d.ds.loss has 1 byte for 3 tokens");
  fs::remove(folder_ / "d.ds.metadata");
  expect_refused("d", "4 bytes a token");

  write_internevo("i", {{1}, {-100}});
  expect_refused("i", "i.bin: token 1 (in document 1,");
  folder_.write("i.bin", "{\"tokens\":[1,2]}\n{\"tokens\":[1.5]}\n");
  expect_refused("i", "i.bin.meta puts");
  folder_.write("i.bin.meta", npy({0, 2}, 4));
  expect_refused("i", "i.bin has more lines");
  folder_.write("i.bin.meta", npy({0, 3}, 4));
  expect_refused("i", "line 1 has 2 tokens");
  folder_.write("i.bin.meta", npy({0, 2, 17, 1}, 4));
  expect_refused("i", "i.bin, line 2");
}

TEST_F(TokenFormats, a_folder_is_its_token_files_and_not_their_sources) {
  write_megatron("a/x", {});
  folder_.write("a/x.jsonl", "{}");
  folder_.write("a/._x.bin", "");
  fs::create_directory_symlink(folder_ / "a", folder_ / "a/loop");
  EXPECT_EQ(open("a")->identity(), open("a/x")->identity());
  const std::string remark =
      fmt::format("1 file: passed over beside token files ({})", (folder_ / "a/x.jsonl").string());
  EXPECT_EQ(open("a")->remarks().back(), remark);
}

TEST_F(TokenFormats, a_star_separates_the_splits_of_llmc) {
  write_llmc("a/web_train_1", {1});
  write_llmc("a/web_train_2", {2});
  write_llmc("a/web_val_0", {3});
  expect_refused("a", "*_train*");
  EXPECT_EQ(stream_of(*open("a/*_train*")).ids, (Numbers{1, 2}));
}

TEST_F(TokenFormats, shards_hold_no_descriptors) {
  for (int shard = 0; shard < 200; ++shard) write_datatrove(fmt::format("a/{}", shard), {{1}});
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit few{64, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  EXPECT_NO_THROW(stream_of(*open("a"), 0, 200));
  setrlimit(RLIMIT_NOFILE, &limit);
}

TEST_F(TokenFormats, only_a_tokenizer_that_gives_other_ids_is_refused) {
  const auto toy = toy_tokenizer();
  write_megatron("x", data::token_info_for(*toy, "toy"));
  EXPECT_NO_THROW(open("x", toy));
  EXPECT_NO_THROW(open("x"));
  expect_refusal([&] { open("x", text::load_tokenizer("bytes")); }, "x.bin was made with the tokenizer toy");

  const auto edited = [&](const std::function<void(Json&)>& edit) {
    text::TokenizerFiles files = toy->files();
    Json rules = Json::parse(files.at("tokenizer.json"), "toy");
    edit(rules);
    files["tokenizer.json"] = rules.dump(3);
    files["tokenizer_config.json"] = R"({"eos_token": "a"})";
    return text::tokenizer_from_files(files, "edited");
  };
  const auto extended = edited([&](Json& rules) {
    const Json token =
        Json::object().set("id", toy->vocab_size()).set("content", "<|new|>").set("special", true);
    rules.set("added_tokens", rules["added_tokens"].push(token));
  });
  EXPECT_NO_THROW(open("x", extended));
  const auto unmerged =
      edited([](Json& rules) { rules.set("model", rules["model"].set("merges", Json::array())); });
  expect_refusal([&] { open("x", unmerged); }, "run weft tokenize");
}

TEST_F(TokenFormats, conversations_need_their_mask) {
  write_megatron("a/x", {.conversations = true, .end_of_turn = 3, .chat_template = "{{ x }}"});
  expect_refused("a", "x.loss is missing");
  folder_.write("a/x.loss", packed({0, 1, 1}, 1));
  const auto corpus = open("a");
  EXPECT_EQ(stream_of(*corpus).ids, (Numbers{-1, 2, 3}));
  EXPECT_TRUE(corpus->holds_conversations());
  EXPECT_EQ(corpus->end_of_turn(), 3);
  EXPECT_EQ(corpus->chat_template(), "{{ x }}");
}

TEST_F(TokenFormats, windows_paths_find_their_files) {
  folder_.write("odd\\name/x", "");
  EXPECT_EQ(io::native_path("..\\data\\new set\\x.bin", folder_.path()), "../data/new set/x.bin");
  EXPECT_EQ(io::native_path("odd\\name/a\\b", folder_.path()), "odd\\name/a/b");
}

}  // namespace
}  // namespace weft::test::token_formats
