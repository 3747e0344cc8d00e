// trace.json: every rank's timeline, in the Chrome trace format that Perfetto opens.
#pragma once

#include <filesystem>
#include <optional>

#include "core/timeline.hpp"
#include "io/files.hpp"
#include "job/job.hpp"
#include "parallel/mesh.hpp"

namespace weft::run {

// All calls are collective.
class TraceFile {
 public:
  // Starts the timeline.
  TraceFile(job::HostGroup& job, Timeline& timeline, const parallel::MeshShape& shape,
            const std::filesystem::path& path);

  // The file appears after the last step, or after a fixed number of them, beyond which it would only grow.
  void add_step(bool last);

 private:
  job::HostGroup& job_;
  Timeline& timeline_;
  std::optional<io::AtomicFile> file_;
  int steps_ = 0;
  int64_t transfers_ = 0;
};

}  // namespace weft::run
