// Files of token ids.
#include "base/error.hpp"
#include "base/json.hpp"
#include "data/open_corpus.hpp"
#include "data/tokenize/tokenize_part.hpp"
#include "data/tokenizer_fit.hpp"
#include "io/tokens/npy_table.hpp"
#include "support/scratch.hpp"
#include "support/token_files.hpp"
#include "target.hpp"

namespace weft::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr int32_t kCorpusVocabulary = 300;

void run_corpus(const Input& /*input*/, const fs::path& folder) {
  static const auto tokenizer = text::load_tokenizer("bytes");
  const auto corpus = data::open_corpus(
      folder, {.vocab_size = kCorpusVocabulary, .tokenizer = [] { return tokenizer; }, .delimiter = 9});
  Json facts = Json::object();
  corpus->add_facts(facts);
  corpus->description();
  corpus->identity();
  const int64_t tokens = corpus->token_count();
  WEFT_ASSERT(tokens >= 0 && corpus->end_of_turn().value_or(0) >= 0);
  std::vector<int32_t> ids(std::min<int64_t>(tokens, 5));
  std::vector<uint8_t> marks(ids.size());
  const int64_t last = tokens - std::ssize(ids);
  for (const int64_t begin : {last, last / 2, int64_t{0}}) {
    corpus->read(begin, ids, marks);
    for (const int32_t id : ids) WEFT_ASSERT(id >= 0 && id < kCorpusVocabulary);
  }
  for (int64_t document = 0; document <= corpus->document_count(); ++document) {
    const int64_t start = corpus->document_start(document);
    WEFT_ASSERT(start >= 0 && start <= tokens);
  }
}

Input megatron_files(int32_t largest_id) {
  const test::Scratch folder;
  io::MegatronWriter writer(folder / "x", largest_id, 2);
  for (const std::vector<int32_t>& document : {std::vector{1, 2, 3}, {}, {4, 5}, {6, 7}}) {
    test::write_document(writer, document, largest_id);
  }
  writer.commit();
  return input_in(folder.path());
}

void run_token_info(const Input& input, const fs::path& folder) {
  static const Input tokens = megatron_files(99);
  for (const auto& [name, bytes] : tokens) write_bytes(folder / name, bytes);
  run_corpus(input, folder);
}

Input token_info_files() {
  io::TokenFileInfo info = data::token_info_for(*text::load_tokenizer("bytes"), "bytes");
  info.conversations = true;
  info.end_of_turn = 256;
  info.chat_template = "{{ x }}";
  return {{"x.info", io::format_token_info(info)}, {"x.loss", packed({0, 1, 1, 0, 1, 0, 1}, 1)}};
}

std::string llmc_file(int width) {
  std::vector<int64_t> header{width == 2 ? 20240520 : 20240801, width == 2 ? 1 : 7, 6};
  header.resize(256);
  return packed(header, 4) + packed({9, 1, 2, 9, 3, 4}, width);
}

Input datatrove_files(int width) {
  return {{"x.ds", packed({1, 2, 9, 3, 4, 5, 9}, width)},
          {"x.ds.index", packed({3, 3, 7}, 8)},
          {"x.ds.loss", packed({0, 1, 1, 0, 1, 1, 1}, 1)},
          {"x.ds.metadata", fmt::format("gpt2|{}\n7\n7 T", width)}};
}

std::string npy_file(std::string_view header, int version, const std::string& values) {
  return ("\x93NUMPY" + packed({version, 0}, 1) + packed({std::ssize(header)}, 2 * version))
      .append(header)
      .append(values);
}

std::string npy_header(int width, const char* by_columns) {
  return fmt::format("{{'descr': '<i{}', 'fortran_order': {}, 'shape': (3, 2), }}  \n", width, by_columns);
}

Input internevo_files(int width) {
  const std::string first = "{\"a\": {\"b\\\"\": \"]\"}, \"tokens\": [1, -2, 3]}\n";
  const std::string second = "{\"tokens\":[]}\r\n";
  const std::string table = packed({0, 3, std::ssize(first), 0, std::ssize(first + second), 4}, width);
  return {{"x.bin", first + second + "{\"tokens\":[4,5,6,7]}"},
          {"x.bin.meta", npy_file(npy_header(width, "False"), width / 4, table)}};
}

void run_npy_header(const Input& input, const fs::path& /*folder*/) {
  const std::string bytes = npy_file(input.at("header"), 1, input.at("values"));
  const io::NpyTable table(bytes, "x.npy");
  if (table.rows() > 0 && table.columns() > 0) table.at(table.rows() - 1, table.columns() - 1);
}

void run_part(const Input& input, const fs::path& folder) {
  data::read_part(folder / input.begin()->first, [](const data::TokenBlock&) {});
}

Input part_file() {
  const test::Scratch folder;
  data::PartWriter writer({folder.path(), "span"}, 0);
  writer.append({packed({1, 2, 3}, 2), packed({0, 1, 1}, 1), {2, 6}});
  writer.append({packed({4}, 2), "", {}});
  writer.commit(true);
  return input_in(folder.path());
}

}  // namespace

std::vector<Target> token_file_targets() {
  return {
      {"megatron", run_corpus, {megatron_files(99), megatron_files(99'999)}},
      {"token_info", run_token_info, {token_info_files()}},
      {"llmc", run_corpus, {{{"x.bin", llmc_file(2)}}, {{"x.bin", llmc_file(4)}, {"y.bin", llmc_file(2)}}}},
      {"datatrove", run_corpus, {datatrove_files(2), datatrove_files(4)}},
      {"internevo", run_corpus, {internevo_files(4), internevo_files(8)}},
      {"npy_header",
       run_npy_header,
       {{{"header", npy_header(4, "True")}, {"values", std::string(24, '\0')}},
        {{"header", npy_header(8, "False")}, {"values", std::string(48, '\0')}}}},
      {"tokenize_part", run_part, {part_file()}},
  };
}

}  // namespace weft::fuzz
