// Adds the sends and receives to a schedule, so that it cannot deadlock even if nothing is buffered.
//
// Each direction between two neighbouring stages is a link with a communicator and a stream of its own. Both
// ends use it in the order of the micro-batches, so a transfer can be held up only by its own two ends. A
// send is posted at once and waited for only at a point that, in the simulated schedule, comes after its
// receiver has used it. Every wait thus points back in simulated time, and there is no cycle.
#pragma once

#include <optional>

#include "parallel/schedule.hpp"

namespace weft {

// A stage's output on its way to the next stage, or the gradient of that on its way back.
struct Message {
  int link = 0;  // 2·stage for the output, and one more for its gradient.
  int micro_batch = 0;

  auto operator<=>(const Message&) const = default;
};

int sending_stage(int link);
int receiving_stage(int link);
std::optional<Message> input_of(const Action& action, int stages);
std::optional<Message> output_of(const Action& action, int stages);

// An action, with what to do before it. It then waits for its input, runs, and posts its output.
struct Instruction {
  Action action;
  std::vector<Message> receives_to_post;
  std::vector<Message> sends_to_await;
};

// With overlap a receive is posted up to one action early. Messages within a rank need no transfer.
std::vector<Instruction> add_transfers(const Actions& actions, const PipelineShape& shape, int micro_batches,
                                       int rank, bool overlap);

}  // namespace weft
