// weft tokenize
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <sstream>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "cli/command.hpp"
#include "data/records/file_choice.hpp"
#include "data/tokenize/tokenize_job.hpp"
#include "data/tokenize/tokenize_phase.hpp"
#include "hf/hub_cache.hpp"
#include "io/file_lock.hpp"
#include "io/tokens/megatron.hpp"
#include "job/watchdog.hpp"
#include "mpi/bootstrap.hpp"
#include "options/run_file.hpp"
#include "options/typed_path.hpp"

namespace weft::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::array kOutputSuffixes{".bin", ".idx", ".info", ".loss"};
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
  const std::string choice = arguments.has("bad-records") ? arguments.flags.at("bad-records") : "stop";
  if (choice != "stop" && choice != "skip") refuse("--bad-records is \"{}\"; use stop or skip", choice);
  return choice == "skip";
}

data::EncodingSettings encoding_settings(const Arguments& arguments, const text::Tokenizer& tokenizer) {
  data::EncodingSettings settings{record_shape(arguments), tokenizer.end_token(), "",
                                  skips_bad_records(arguments)};
  if (arguments.has("chat-template")) settings.chat_template = arguments.flags.at("chat-template");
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
  if (kind == data::RecordShape::Kind::unknown)
    return;  // The first record will be refused, with a better reason.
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

std::vector<io::RawFile> find_inputs(const std::vector<std::string>& operands,
                                     const data::RecordShape& shape) {
  if (std::ranges::count(operands, "-") > 1) refuse("standard input can be read only once; give one \"-\"");
  std::vector<io::RawFile> files;
  for (const std::string& operand : operands) {
    std::error_code absent;
    if (operand == "-" && isatty(STDIN_FILENO) != 0) log_line("reading JSON lines from the terminal");
    if (operand != "-" && (fs::is_directory(operand, absent) || io::is_glob(operand))) {
      const io::Listing chosen = data::choose_raw_files(operand, io::list_files(operand), shape, false);
      for (const fs::path& path : chosen.files) files.push_back(io::examine_file(path));
      for (const std::string& line : chosen.lines()) log_line("note: " + line);
      continue;
    }
    files.push_back(io::examine_file(operand));
    if (!files.back().is_pipe()) data::check_raw_file(operand);
  }
  return files;
}

void check_inputs_survive(const std::vector<io::RawFile>& files, const fs::path& prefix) {
  for (const char* suffix : kOutputSuffixes) {
    const fs::path output = io::with_suffix(prefix, suffix);
    std::error_code absent;
    if (!fs::exists(output, absent)) continue;
    for (const io::RawFile& file : files) {
      if (fs::equivalent(file.path, output, absent))
        refuse("--out would replace the input {}; give another prefix", file.name());
    }
  }
}

// So that all ranks work from one listing, and only one asks the file system for it.
std::vector<io::RawFile> share_files(job::Job& job, const std::vector<io::RawFile>& listed) {
  std::string bytes;
  for (const io::RawFile& file : listed)
    bytes += fmt::format("{1}{0}{2}{0}{3}{0}", '\0', file.path.native(), file.bytes, file.stamp);
  std::istringstream fields(job.broadcast(bytes));
  std::vector<io::RawFile> files;
  for (std::string path, size, stamp; std::getline(fields, path, '\0') && std::getline(fields, size, '\0') &&
                                      std::getline(fields, stamp, '\0');) {
    files.push_back({path, std::stoll(size), stamp});
  }
  return files;
}

void on_leader(job::Job& job, const std::function<void()>& work) {
  const data::PhaseResult result = data::run_phase(job, "", 0, [&](data::RankProgress&) {
    if (job.leads()) work();
  });
  if (result.failure) result.failure->raise();
}

// PREFIX.parts, which one job at a time may use. It is removed once nothing in it is worth keeping.
class PartsFolder {
 public:
  explicit PartsFolder(const fs::path& prefix) : path_(path_for(prefix)) {
    io::make_folders(path_);
    if (!lock_.emplace(path_ / "lock").try_lock()) {
      refuse("another weft tokenize is writing {}; wait for it, or give another --out", prefix.string());
    }
    data::remove_parts(path_, [](const std::string& /*span_key*/, bool finished) { return !finished; });
    for (const char* suffix : kOutputSuffixes) {
      io::remove_partial_files(fs::absolute(io::with_suffix(prefix, suffix)));
    }
  }
  ~PartsFolder() {
    std::error_code not_empty;
    fs::remove(path_ / "lock", not_empty);
    lock_.reset();
    fs::remove(path_, not_empty);
  }
  PartsFolder(const PartsFolder&) = delete;
  PartsFolder& operator=(const PartsFolder&) = delete;

  static fs::path path_for(const fs::path& prefix) { return io::with_suffix(prefix, ".parts"); }
  void clear() const {
    data::remove_parts(path_, [](const std::string& /*span_key*/, bool /*finished*/) { return true; });
  }

 private:
  fs::path path_;
  std::optional<io::FileLock> lock_;
};

void report_totals(const fs::path& prefix, const data::TokenizeTotals& totals, bool conversations,
                   double seconds) {
  if (totals.reused_parts > 0) {
    log_line(fmt::format("reused {} of an earlier job", count_of(totals.reused_parts, "finished part")));
  }
  log_line(fmt::format("wrote {}.bin and .idx: {} in {}{}, in {}", prefix.string(),
                       count_of(totals.tokens, "token"),
                       count_of(totals.documents, conversations ? "conversation" : "document"),
                       conversations ? fmt::format(" ({} scored)", format_count(totals.loss_tokens)) : "",
                       format_duration(seconds)));
}

int run_tokenize(const Arguments& arguments, Runtime& runtime) {
  const auto started = std::chrono::steady_clock::now();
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

  std::vector<io::RawFile> listed;
  on_leader(job, [&] {
    listed = find_inputs(arguments.operands, settings.shape);
    check_inputs_survive(listed, prefix);
  });
  data::RawInput input(share_files(job, std::exchange(listed, {})), settings.shape);
  bool conversations = false;
  on_leader(job, [&] {
    const data::RecordShape::Kind kind = input.first_kind(settings.skips_bad_records);
    check_flags_apply(arguments, settings, kind);
    conversations = kind == data::RecordShape::Kind::conversation;
  });
  conversations = job.sum(conversations ? 1 : 0) > 0;
  const data::RecordEncoder encoder(*tokenizer, settings, conversations);

  std::optional<PartsFolder> parts;
  data::TokenizeOutput output{
      .prefix = prefix, .parts = PartsFolder::path_for(prefix), .threads = static_cast<int>(threads)};
  output.info = [&] { return format_token_info(encoder.info(tokenizer_name)); };
  on_leader(job, [&] { parts.emplace(prefix); });
  data::TokenizeTotals totals;
  try {
    totals = data::tokenize_files(job, input, encoder, output);
  } catch (const std::exception&) {
    // Another rank's error would end the job before rank 0 has tidied up.
    parts.reset();
    job.barrier();
    throw;
  }
  on_leader(job, [&] {
    if (parts) parts->clear();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
    for (const std::string& line : data::describe_remarks(totals.remarks, input.files()))
      log_line("note: " + line);
    report_totals(prefix, totals, conversations, elapsed.count());
  });
  return 0;
}

}  // namespace

Command tokenize_command() {
  return {.name = "tokenize",
          .summary = "Turn text or conversations into a token file: from files, folders, globs or \"-\".",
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
