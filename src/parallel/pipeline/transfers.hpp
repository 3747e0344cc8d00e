// Adds the sends and receives to a schedule, so that it finishes even if nothing is buffered and each GPU
// does one thing at a time.
//
// All messages of a pass have one order: that in which the simulated schedule makes them. Every rank posts
// its sends and receives in that order. So when all earlier messages have arrived, both ends of the next one
// need only run actions whose inputs they have, and it arrives too. Collectives within an action are among
// ranks with the same list. NCCL asks for such an order of those who use several communicators.
#pragma once

#include <optional>

#include "parallel/pipeline/schedule.hpp"

namespace weft::parallel {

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

// A receive is posted before the action during which its message is made. Without overlap it comes after that
// action, if the order allows. Messages within a rank need no transfer.
std::vector<Instruction> add_transfers(const Actions& actions, const PipelineShape& shape, int micro_batches,
                                       int rank, bool overlap);

}  // namespace weft::parallel
