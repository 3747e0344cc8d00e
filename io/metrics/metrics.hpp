// metrics.jsonl: one JSON object a line, each with its "step".
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include "base/json.hpp"
#include "io/files.hpp"

namespace weft::io {

class MetricsWriter {
 public:
  // Keeps the rows up to `resume_step` and drops later ones and a torn last line, atomically. A first start
  // passes 0.
  MetricsWriter(const std::filesystem::path& path, int64_t resume_step);

  // Other processes see the row at once.
  void append(const Json& row);
  // Call before committing a checkpoint, so that its rows survive whatever it survives. For any thread.
  void sync() { file_.sync(); }

 private:
  OutputFile file_;
};

// The rows in file order, without a torn last line. None if the file does not exist.
void for_each_metrics_row(const std::filesystem::path& path, const std::function<void(const Json&)>& visit);
// The same, all at once, which takes about 2 KB a row.
std::vector<Json> read_metrics(const std::filesystem::path& path);

}  // namespace weft::io
