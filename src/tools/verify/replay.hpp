// An exact run's steps once more, compared bit for bit with what the run recorded. See
// docs/reference/commands.md.
#pragma once

#include <optional>

#include "engine/machine.hpp"
#include "options/options.hpp"

namespace weft::tools {

struct ReplayRequest {
  options::Options recorded;      // The run folder's settings,
  options::Options options;       // and the same with this launch's layout.
  std::optional<int64_t> from{};  // A checkpoint's step, or 0. By default the oldest that can be used.
  int64_t most_steps = INT64_MAX;
};

struct ReplayResult {
  std::string text;  // What was compared, or the first difference.
  bool differs = false;
};

// The recorded settings, but for those of the layout that `ranks` cannot keep.
options::Options for_replay(options::Options recorded, int ranks);
// Collective, and writes no file.
ReplayResult replay(const ReplayRequest& request, const engine::Machine& machine);

}  // namespace weft::tools
