// metrics.jsonl: one JSON object a line, each with its "step".
#pragma once

#include <cstdint>
#include <functional>

#include "base/json.hpp"
#include "io/files.hpp"

namespace weft::io {

class MetricsWriter {
 public:
  // Keeps the rows up to `resume_step` and drops later ones and a torn last line, atomically. A first start
  // passes 0.
  MetricsWriter(const fs::path& path, int64_t resume_step);

  // Other processes see the row at once.
  void append(const Json& row);
  // Call before committing a checkpoint, so that its rows survive whatever it survives. For any thread.
  void sync() { file_.sync(); }

 private:
  OutputFile file_;
};

// The rows in file order, without a torn last line. None if the file does not exist.
void for_each_metrics_row(const fs::path& path, const std::function<void(const Json&)>& visit);

}  // namespace weft::io
