// A few steps of a run on the launched layout and on one rank, compared. See docs/reference/commands.md.
#pragma once

#include <string>
#include <vector>

#include "options/options.hpp"
#include "run/session.hpp"

namespace weft::tools {

struct VerifyOptions {
  int64_t steps = 3;
  int64_t memory_bytes = 0;  // What rank 0 may use, for its part of the layout and the one-rank model.
};

// The worst error of one quantity over the steps.
struct Deviation {
  std::string name;
  double limit = 0;
  double error = 0;  // Infinite if either side was not finite.
  int64_t step = 0;

  bool disagrees() const { return error > limit; }
};

struct Verdict {
  std::string subject;               // The layout, the precision and the sizes that ran.
  std::vector<std::string> notes;    // Where that differs from the user's run.
  std::vector<Deviation> totals;     // The loss and the like.
  std::vector<Deviation> gradients;  // In the model's order.
  int64_t routed_tokens = 0;         // Summed over layers and steps,
  int64_t flipped_tokens = 0;        // and those for which the layout would have chosen other experts.
  std::string problem;               // Empty if the two agree.
};

// Collective, and writes no file. It stops after the first step that disagrees. All ranks get the verdict's
// `problem`, and only rank 0 its figures.
Verdict verify(options::Options options, const VerifyOptions& request, const engine::Machine& machine);

std::string format_verdict(const Verdict& verdict);

}  // namespace weft::tools
