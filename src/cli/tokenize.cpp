// weft tokenize
#include <utility>

#include "base/error.hpp"
#include "cli/command.hpp"
#include "data/tokenize/tokenize_job.hpp"
#include "hf/hub_cache.hpp"
#include "job/watchdog.hpp"
#include "mpi/bootstrap.hpp"
#include "options/run_file.hpp"
#include "options/typed_path.hpp"

namespace weft::cli {
namespace {

constexpr int64_t kMostTokenizeThreads = 4096;
// Healthy ranks are in touch ten times a second, so this catches only one that is frozen or gone.
constexpr double kTokenizeTimeoutSeconds = 600;

const std::string& required_flag(const Arguments& arguments, const char* flag, std::string_view what) {
  if (!arguments.has(flag) || arguments.flags.at(flag).empty())
    refuse("--{} is missing; give {}", flag, what);
  return arguments.flags.at(flag);
}

fs::path output_prefix(const Arguments& arguments) {
  fs::path prefix = options::mended_path(required_flag(arguments, "out", "a prefix, such as data/corpus"));
  if (prefix.extension() == ".bin" || prefix.extension() == ".idx") prefix.replace_extension();
  if (!prefix.has_filename() || prefix.filename() == "." || prefix.filename() == "..") {
    refuse("--out is {}, a folder; give a prefix for the files' names, such as {}", prefix.string(),
           (prefix / "corpus").string());
  }
  return prefix;
}

data::RecordShape record_shape(const Arguments& arguments) {
  options::ColumnNames columns;
  if (arguments.has("columns"))
    columns =
        options::parse_columns(required_flag(arguments, "columns", "pairs such as text=body"), "--columns");
  if (arguments.has("field") &&
      !columns.emplace("text", required_flag(arguments, "field", "the key of the text")).second) {
    refuse("--field and --columns both name the text; leave one out");
  }
  return data::RecordShape(std::move(columns));
}

bool skips_bad_records(const Arguments& arguments) {
  const std::string choice = arguments.find("bad-records").value_or("stop");
  if (choice != "stop" && choice != "skip") refuse("--bad-records is \"{}\"; use stop or skip", choice);
  return choice == "skip";
}

data::EncodingSettings encoding_settings(const Arguments& arguments, const text::Tokenizer& tokenizer) {
  data::EncodingSettings settings{record_shape(arguments), tokenizer.end_token(),
                                  arguments.find("chat-template").value_or(""), skips_bad_records(arguments)};
  if (!arguments.has("eos")) return settings;
  const std::string& token = arguments.flags.at("eos");
  settings.end_token = token == "none" ? std::nullopt : tokenizer.id_of(token);
  if (token != "none" && !settings.end_token) {
    refuse("--eos is \"{}\", which is not one token of the tokenizer; give a token's text, or none", token);
  }
  return settings;
}

void check_flags_apply(const Arguments& arguments, const data::EncodingSettings& settings,
                       data::RecordShape::Kind kind) {
  // The first record will be refused, with a better reason.
  if (kind == data::RecordShape::Kind::unknown) return;
  if (kind == data::RecordShape::Kind::conversation) {
    if (arguments.has("eos"))
      refuse("--eos is for text; the chat template ends conversations, so leave it out");
  } else if (arguments.has("chat-template")) {
    refuse("--chat-template is for conversations, but {}; leave one out",
           arguments.has("field") ? "--field asks for text" : "the input begins with text");
  } else if (!settings.end_token && !arguments.has("eos")) {
    refuse("the tokenizer names no end token to put after each document; give --eos TOKEN, or --eos none");
  }
}

int run_tokenize(const Arguments& arguments, Runtime& runtime) {
  job::Job& job = runtime.job();
  check_launch(job);
  if (job.size() > 1) job.watchdog().watch(kTokenizeTimeoutSeconds);
  const std::string& tokenizer_name =
      required_flag(arguments, "tokenizer", "a tokenizer.json, its folder, or \"bytes\"");
  const fs::path prefix = output_prefix(arguments);
  const int64_t threads = arguments.count("threads", job.rank_info().cores);
  if (threads < 1 || threads > kMostTokenizeThreads) {
    refuse("--threads is {}; it must be from 1 to {}", threads, kMostTokenizeThreads);
  }
  const auto tokenizer =
      text::load_tokenizer(hf::locate(options::mended_path(tokenizer_name), hf::HubPart::tokenizer));
  const data::EncodingSettings settings = encoding_settings(arguments, *tokenizer);

  data::tokenize_inputs(
      job, *tokenizer,
      {.inputs = arguments.operands,
       .prefix = prefix,
       .tokenizer_name = tokenizer_name,
       .encoding = settings,
       .threads = static_cast<int>(threads),
       .check_kind = [&](data::RecordShape::Kind kind) { check_flags_apply(arguments, settings, kind); }});
  return 0;
}

}  // namespace

Command tokenize_command() {
  return {
      .name = "tokenize",
      .summary = "Turn text or conversations into a token file: from files, folders, globs or \"-\".",
      .examples = {"weft tokenize data/raw --tokenizer openai-community/gpt2 --out data/web",
                   "weft tokenize faq.csv --tokenizer my-model --columns instruction=Q,output=A --out faq"},
      .operands = {"INPUT..."},
      .flags =
          {{"tokenizer", "PATH", "a tokenizer.json, its folder, a Hub name or \"bytes\" (required)"},
           {"out", "PREFIX", "write PREFIX.bin and PREFIX.idx (required)"},
           {"field", "KEY", "the key of each record's text (default: text, or a conversation's)"},
           {"columns", "NAME=KEY,...", "read the data's keys under weft's names, as in output=reply"},
           {"bad-records", "stop|skip", "skip counts them and goes on (default: stop)", {"stop", "skip"}},
           {"eos", "TOKEN|none", "what follows each text (default: the tokenizer's end token)"},
           {"chat-template", "NAME", "chatml, qwen3, llama3, mistral or a file (default: the model's)"},
           {"threads", "N", "for each rank (default: its share of the cores)"}},
      .collective = true,
      .run = run_tokenize};
}

}  // namespace weft::cli
