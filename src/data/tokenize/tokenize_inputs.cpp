// The job of `weft tokenize`: from the names that were typed to a token file.
#include "data/tokenize/tokenize_job.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <sstream>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "data/records/file_choice.hpp"
#include "data/tokenize/tokenize_phase.hpp"
#include "io/files.hpp"

namespace weft::data {
namespace {

constexpr std::array kOutputSuffixes{".bin", ".idx", ".info", ".loss"};

std::vector<io::RawFile> find_inputs(const std::vector<std::string>& operands, const RecordShape& shape) {
  if (std::ranges::count(operands, "-") > 1) refuse("standard input can be read only once; give one \"-\"");
  std::vector<io::RawFile> files;
  for (const std::string& operand : operands) {
    std::error_code absent;
    if (operand == "-" && isatty(STDIN_FILENO) != 0) log_line("reading JSON lines from the terminal");
    if (operand != "-" && (fs::is_directory(operand, absent) || io::is_glob(operand))) {
      const io::Listing chosen = choose_raw_files(operand, io::list_files(operand), shape, false);
      for (const fs::path& path : chosen.files) files.push_back(io::examine_file(path));
      for (const std::string& line : chosen.lines()) log_line("note: " + line);
      continue;
    }
    files.push_back(io::examine_file(operand));
    if (!files.back().is_pipe()) check_raw_file(operand);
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

// PREFIX.parts, which one job at a time may use. It is removed once nothing in it is worth keeping.
class PartsFolder {
 public:
  explicit PartsFolder(const fs::path& prefix) : path_(path_for(prefix)) {
    io::make_folders(path_);
    if (!lock_.emplace(io::open_lock_file(path_ / "lock")).try_lock()) {
      refuse("another weft tokenize is writing {}; wait for it, or give another --out", prefix.string());
    }
    remove_parts(path_, [](const std::string& /*span_key*/, bool finished) { return !finished; });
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

  static fs::path path_for(const fs::path& prefix) { return io::with_suffix(prefix, ".parts"); }
  void clear() const {
    remove_parts(path_, [](const std::string& /*span_key*/, bool /*finished*/) { return true; });
  }

 private:
  fs::path path_;
  std::optional<io::Descriptor> lock_;
};

void report_totals(const fs::path& prefix, const TokenizeTotals& totals, bool conversations, double seconds) {
  if (totals.reused_parts > 0) {
    log_line(fmt::format("reused {} of an earlier job", count_of(totals.reused_parts, "finished part")));
  }
  log_line(fmt::format("wrote {}.bin and .idx: {} in {}{}, in {}", prefix.string(),
                       count_of(totals.tokens, "token"),
                       count_of(totals.documents, conversations ? "conversation" : "document"),
                       conversations ? fmt::format(" ({})", count_of(totals.loss_tokens, "loss token")) : "",
                       format_duration(seconds)));
}

}  // namespace

void tokenize_inputs(job::Job& job, const text::Tokenizer& tokenizer, const TokenizeRequest& request) {
  const auto started = std::chrono::steady_clock::now();
  const fs::path& prefix = request.prefix;
  std::vector<io::RawFile> listed;
  on_leader(job, [&] {
    listed = find_inputs(request.inputs, request.encoding.shape);
    check_inputs_survive(listed, prefix);
  });
  RawInput input(share_files(job, std::exchange(listed, {})), request.encoding.shape);
  bool conversations = false;
  on_leader(job, [&] {
    const RecordShape::Kind kind = input.first_kind(request.encoding.skips_bad_records);
    request.check_kind(kind);
    conversations = kind == RecordShape::Kind::conversation;
  });
  conversations = job.sum(conversations ? 1 : 0) > 0;
  const RecordEncoder encoder(tokenizer, request.encoding, conversations);

  std::optional<PartsFolder> parts;
  TokenizeOutput output{.prefix = prefix, .parts = PartsFolder::path_for(prefix), .threads = request.threads};
  output.info = [&] { return format_token_info(encoder.info(request.tokenizer_name)); };
  on_leader(job, [&] { parts.emplace(prefix); });
  TokenizeTotals totals;
  try {
    totals = tokenize_files(job, input, encoder, output);
  } catch (const std::exception&) {
    // Another rank's error would end the job before rank 0 has tidied up.
    parts.reset();
    job.barrier();
    throw;
  }
  on_leader(job, [&] {
    if (parts) parts->clear();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
    for (const std::string& line : describe_remarks(totals.remarks, input.files())) log_line("note: " + line);
    report_totals(prefix, totals, conversations, elapsed.count());
  });
}

}  // namespace weft::data
