// Tokenizers, records, templates and conversations.
#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "../text/jinja_cases.hpp"
#include "data/tokenize/record_encoder.hpp"
#include "io/records/records.hpp"
#include "support/toy_tokenizer.hpp"
#include "target.hpp"
#include "text/chat/chat_encoder.hpp"
#include "text/chat/template_source.hpp"
#include "text/jinja/jinja.hpp"

namespace weft::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMixedText = " ab  <s>aaaa 1234 it's e\xcc\x81 é🙂\r\n\n<e>>! 한\t";

// Besides surviving, the three ways to encode must agree.
void encode_in_every_way(const text::Tokenizer& tokenizer, std::string_view text) {
  const std::vector<int32_t> ids = tokenizer.encode(text);
  std::vector<int32_t> streamed;
  size_t taken = 0;
  const auto source = [&] {
    const std::string_view piece = text.substr(taken, 1 + taken / 2);
    taken += piece.size();
    return piece;
  };
  tokenizer.encode_stream(source, "the text", 0, [&](std::span<const int32_t> more) {
    streamed.insert(streamed.end(), more.begin(), more.end());
  });
  WEFT_ASSERT(streamed == ids);
  const text::IdsWithOffsets placed = tokenizer.encode_with_offsets(text);
  WEFT_ASSERT(placed.ids == tokenizer.encode_bare(text) && std::ranges::is_sorted(placed.ends));
  WEFT_ASSERT(placed.ends.empty() || placed.ends.back() <= text.size());
  for (const int32_t id : ids) WEFT_ASSERT(id >= 0 && id < tokenizer.vocab_size());
  tokenizer.decode_start(ids);
}

// In a seed, "BYTES": 0 stands for the 256 byte tokens, which would draw most of the mutations.
std::string with_byte_tokens(std::string rules) {
  static const std::string vocabulary =
      Json::parse(text::load_tokenizer("bytes")->files().at("tokenizer.json"), "bytes")["model"]["vocab"]
          .dump();
  constexpr std::string_view kMark = "\"BYTES\": 0";
  const size_t at = rules.find(kMark);
  return at == std::string::npos ? rules
                                 : rules.replace(at, kMark.size(), vocabulary, 1, vocabulary.size() - 2);
}

std::shared_ptr<const text::Tokenizer> tokenizer_of(Input files) {
  files["tokenizer.json"] = with_byte_tokens(files["tokenizer.json"]);
  return text::tokenizer_from_files(std::move(files), "the folder");
}

std::vector<Input> tokenizer_seeds() {
  const std::string fallback = R"(
    "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true,
      "vocab": {"<unk>": 0, "<s>": 1, "▁": 2, "a": 3, "b": 4, "▁a": 5, "ab": 6, "<0x0A>": 7},
      "merges": ["▁ a", ["a", "b"]]},
    "added_tokens": [{"id": 1, "content": "<s>", "special": true, "normalized": false, "lstrip": true},
                     {"id": 8, "content": "it", "normalized": true, "single_word": true, "rstrip": true}],
    "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]}})";
  const std::string llama2 = R"({"normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
      {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},)";
  const std::string mistral = R"({"decoder": {"type": "Metaspace", "replacement": "▁"},
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true},)";
  const std::string qwen = R"({"normalizer": {"type": "NFC"}, "decoder": {"type": "ByteLevel"},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true},
      {"type": "Split", "pattern": {"Regex": "(?i:'s)| ?\\p{L}+|\\s+(?!\\S)|\\s+"}, "behavior": "Isolated",
       "invert": false},
      {"type": "Split", "pattern": {"String": "a"}, "behavior": "MergedWithNext"},
      {"type": "ByteLevel", "add_prefix_space": true, "use_regex": true}]},
    "added_tokens": [{"id": 258, "content": "<e>", "special": true}],
    "model": {"ignore_merges": true, "vocab": {"BYTES": 0, "aa": 256, "Ġa": 257}, "merges": ["a a", "Ġ a"]}})";
  return {{{"tokenizer.json", llama2 + fallback}, {"tokenizer_config.json", R"({"eos_token": "<s>"})"}},
          {{"tokenizer.json", mistral + fallback},
           {"special_tokens_map.json", R"({"eos_token": {"content": "<s>"}})"}},
          {{"tokenizer.json", qwen}}};
}

void run_tokenizer(const Input& input, const fs::path& /*folder*/) {
  encode_in_every_way(*tokenizer_of(input), kMixedText);
}

void run_encoding(const Input& input, const fs::path& /*folder*/) {
  static const auto tokenizers = [] {
    std::vector all{test::toy_tokenizer(), text::load_tokenizer("bytes")};
    for (const Input& seed : tokenizer_seeds()) all.push_back(tokenizer_of(seed));
    return all;
  }();
  for (const auto& tokenizer : tokenizers) encode_in_every_way(*tokenizer, input.at("text"));
}

std::string gzipped(std::string text) {
  std::string bytes(text.size() + 100, '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(text.data()),
                  .avail_in = static_cast<uInt>(text.size()),
                  .next_out = reinterpret_cast<Bytef*>(bytes.data()),
                  .avail_out = static_cast<uInt>(bytes.size())};
  WEFT_ASSERT(deflateInit2(&stream, 6, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY) == Z_OK);
  WEFT_ASSERT(deflate(&stream, Z_FINISH) == Z_STREAM_END && deflateEnd(&stream) == Z_OK);
  return bytes.substr(0, stream.total_out);
}

std::string zstd_packed(std::string_view text) {
  std::string bytes(ZSTD_compressBound(text.size()), '\0');
  bytes.resize(ZSTD_compress(bytes.data(), bytes.size(), text.data(), text.size(), 3));
  return bytes;
}

std::string utf16_of(std::u16string_view text, bool big_endian) {
  std::string bytes = packed({0xfeff}, 2) + packed({text.begin(), text.end()}, 2);
  for (size_t at = 0; big_endian && at < bytes.size(); at += 2) std::swap(bytes[at], bytes[at + 1]);
  return bytes;
}

void drain(const io::RawFile& file, io::RecordReader& reader) {
  while (const std::optional<io::Record> record = reader.next()) {
    io::use_record(file, *record, [](const Json& object) { object.get_string("text"); });
  }
}

void run_records(const Input& input, const fs::path& folder) {
  const io::RawFile file = io::examine_file(folder / input.begin()->first);
  if (file.format() == io::RawFormat::text) {
    static const auto tokenizer = test::toy_tokenizer();
    return data::encode_file(file, *tokenizer, [](std::span<const int32_t>) {});
  }
  if (io::can_read_ranges(file)) drain(file, *io::read_record_range(file, file.bytes / 2, file.bytes));
  drain(file, *io::read_records(file, io::open_bytes(file)));
}

constexpr const char* kRecordLines = "{\"text\": \"a\\\"}\", \"n\": [1, {}]}\r\n\n{\"text\": \"é\\n\"}\n";
constexpr const char* kRecordArray = "\xef\xbb\xbf [{\"text\": \"]\",\n \"n\": [[]]},\n{\"text\": \"\\\\\"}]";

void run_jinja(const Input& input, const fs::path& /*folder*/) {
  static const auto variables =
      text::jinja::Value::from_json(Json::parse(test::kJinjaVariables, "variables"));
  text::jinja::Template(input.at("template")).render(*variables.dict());
}

std::vector<Input> jinja_seeds() {
  std::vector<Input> seeds;
  for (const auto& [source, expected] : test::kJinjaCases)
    seeds.push_back({{"template", std::string(source)}});
  return seeds;
}

constexpr const char* kTwoTurns = R"({"messages": [{"role": "system", "content": "s"},
  {"role": "user", "content": [{"type": "text", "text": "q"}]}, {"role": "assistant", "content": " a "},
  {"role": "user", "content": "é"}, {"role": "assistant", "content": "<think>t</think>b", "weight": 1}]})";
constexpr const char* kToolTemplate =
    "{{ tools | tojson if tools }}{% for m in messages %}[{{ m.role }}]{% generation %}{{ m.content | trim }}"
    "{{ m.tool_calls | tojson if m.tool_calls }}{{ eos_token }}{% endgeneration %}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}";

void check_conversation(const text::ChatEncoder& encoder, const Json& record) {
  const text::MaskedIds encoded = encoder.encode(record);
  WEFT_ASSERT(encoded.ids.size() == encoded.loss_mask.size());
  for (const int32_t id : encoded.ids) WEFT_ASSERT(id >= 0);
}

std::shared_ptr<const text::Tokenizer> chat_tokenizer(Input files) {
  files.insert({"tokenizer_config.json", R"({"eos_token": "<s>"})"});
  static const std::string rules = tokenizer_seeds().front().at("tokenizer.json");
  files["tokenizer.json"] = rules;
  return tokenizer_of(std::move(files));
}

void run_chat_template(const Input& input, const fs::path& /*folder*/) {
  const auto tokenizer = chat_tokenizer(input);
  const text::ChatEncoder encoder(*tokenizer, "");
  const Json record = Json::parse(kTwoTurns, "record");
  check_conversation(encoder, record);
  encoder.encode_prompt(record["messages"]);
}

std::vector<Input> chat_template_seeds() {
  const Json named = Json::array().push(Json::object().set("name", "default").set("template", kToolTemplate));
  std::vector<Input> seeds{
      {{"tokenizer_config.json", Json::object().set("eos_token", "<s>").set("chat_template", named).dump()}}};
  for (const char* name : {"chatml", "qwen3", "llama3", "mistral"}) {
    seeds.push_back({{"chat_template.jinja", text::builtin_template(name, *chat_tokenizer({}))}});
  }
  return seeds;
}

void run_conversation(const Input& input, const fs::path& /*folder*/) {
  static const auto tokenizer = chat_tokenizer({{"chat_template.jinja", kToolTemplate}});
  static const text::ChatEncoder own(*tokenizer, "");
  static const text::ChatEncoder qwen3(*tokenizer, "qwen3");
  const Json record = Json::parse(input.begin()->second, "record");
  if (text::is_conversation(record)) check_conversation(input.contains("qwen3") ? qwen3 : own, record);
}

std::vector<Input> conversation_seeds() {
  return {{{"qwen3", kTwoTurns}},
          {{"qwen3", R"({"system": "s", "conversations": [{"from": "human", "value": "q"},
                         {"from": "gpt", "value": "a"}], "chat_template_kwargs": {"enable_thinking": false}})"}},
          {{"own", R"({"tools": "[{\"name\": \"f\"}]", "messages": [{"role": "user", "content": "q"},
                       {"role": "assistant", "tool_calls": [{"arguments": {"x": 1.5}}]},
                       {"role": "tool", "content": {"y": [null]}}, {"role": "assistant", "content": "a"}]})"}},
          {{"own", R"({"prompt": [{"role": "user", "content": "q"}],
                       "completion": [{"role": "assistant", "content": "a"}]})"}},
          {{"own", R"({"prompt": "a b", "completion": "ab"})"}},
          {{"own", R"({"input_ids": [1, 2, 3], "labels": [-100, 2, 3], "attention_mask": [1, 1, 1]})"}}};
}

}  // namespace

std::vector<Target> text_targets() {
  return {
      {"tokenizer", run_tokenizer, tokenizer_seeds()},
      {"encoding", run_encoding, {{{"text", kMixedText}}}},
      {"records",
       run_records,
       {{{"x.jsonl", kRecordLines}}, {{"x.json", kRecordLines}}, {{"x.json", kRecordArray}}}},
      {"utf16",
       run_records,
       {{{"x.jsonl", utf16_of(u"{\"text\": \"é🙂\"}\r\n{\"text\": \"\"}", false)}},
        {{"x.json", utf16_of(u"[{\"text\": \"🙂\"}]", true)}},
        {{"x.txt", utf16_of(u"a é🙂\r\n", false)}}}},
      {"gzip",
       run_records,
       {{{"x.jsonl.gz", gzipped(kRecordLines) + gzipped(kRecordLines)}},
        {{"x.txt.gz", gzipped(kMixedText)}}}},
      {"zstd",
       run_records,
       {{{"x.jsonl.zst", zstd_packed(kRecordLines) + zstd_packed(kRecordLines)}},
        {{"x.json.zst", zstd_packed(kRecordArray)}}}},
      {"jinja", run_jinja, jinja_seeds()},
      {"chat_template", run_chat_template, chat_template_seeds()},
      {"conversation", run_conversation, conversation_seeds()},
  };
}

}  // namespace weft::fuzz
