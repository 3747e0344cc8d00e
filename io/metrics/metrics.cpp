// Appending to metrics.jsonl, and cutting it back to a checkpoint's step.
#include "io/metrics/metrics.hpp"

#include <fstream>
#include <sstream>
#include <utility>

#include "base/activity.hpp"
#include "base/error.hpp"
#include "base/strings.hpp"

namespace weft::io {
namespace {

using RowVisitor = std::function<void(const Json& row, std::string_view line)>;

// A line at a time, unless an editor has left a byte-order mark, which may stand for UTF-16.
std::unique_ptr<std::istream> open_lines(const fs::path& path) {
  constexpr int64_t kLimitBytes = int64_t{8} << 30;
  const InputFile readable(path);
  auto file = std::make_unique<std::ifstream>(path, std::ios::binary);
  if (file->peek() < 0x80) return file;
  return std::make_unique<std::istringstream>(read_text(path, kLimitBytes));
}

// Only the last line can be torn by a killed job, so only there is a bad line passed over. A node that
// crashes can also leave zeros in place of the rows that were not yet synced.
void for_each_row(const fs::path& path, const RowVisitor& visit) {
  const std::unique_ptr<std::istream> lines = open_lines(path);
  const std::string name = path.string();
  int64_t number = 0;
  for (std::string line; std::getline(*lines, line);) {
    ++number;
    if (trimmed(line).empty() || contains(line, '\0')) continue;
    Json row;
    try {
      row = Json::parse(line, name, number);
    } catch (const InputError& error) {
      if ((*lines >> std::ws).eof()) return;
      refuse("{}; mend or delete that line", error.what());
    }
    if (!row.is_object() || !row["step"].is_int()) {
      refuse("{}, line {}: the row has no step; mend or delete that line", name, number);
    }
    visit(row, line);
    note_progress();
  }
  if (!lines->eof()) refuse("cannot read {} beyond line {}", name, number);
}

fs::path cut_back(const fs::path& path, int64_t last_step) {
  constexpr size_t kBlockBytes = 1 << 20;
  AtomicFile kept(path);
  std::string block;
  if (last_step > 0 && fs::exists(path)) {
    for_each_row(path, [&](const Json& row, std::string_view line) {
      if (row.get_int("step") <= last_step) block.append(line).append("\n");
      if (block.size() >= kBlockBytes) kept.write(std::exchange(block, {}));
    });
  }
  kept.write(block);
  kept.commit();
  return path;
}

}  // namespace

MetricsWriter::MetricsWriter(const fs::path& path, int64_t resume_step)
    : file_(cut_back(path, resume_step), OutputFile::Mode::append) {}

void MetricsWriter::append(const Json& row) {
  WEFT_ASSERT(row["step"].is_int());
  file_.write(row.dump() + '\n');
}

void for_each_metrics_row(const fs::path& path, const std::function<void(const Json&)>& visit) {
  if (fs::exists(path)) for_each_row(path, [&](const Json& row, std::string_view) { visit(row); });
}

}  // namespace weft::io
