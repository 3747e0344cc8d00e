#include "parallel/transfers.hpp"

#include <algorithm>
#include <map>

namespace weft {

int sending_stage(int link) { return link / 2 + link % 2; }
int receiving_stage(int link) { return link / 2 + 1 - link % 2; }

std::optional<Message> input_of(const Action& action, int stages) {
  const bool forward = action.kind == Action::Kind::forward;
  if (action.kind == Action::Kind::weight_backward || action.stage == (forward ? 0 : stages - 1)) return {};
  return Message{forward ? 2 * action.stage - 2 : 2 * action.stage + 1, action.micro_batch};
}

std::optional<Message> output_of(const Action& action, int stages) {
  const bool forward = action.kind == Action::Kind::forward;
  if (action.kind == Action::Kind::weight_backward || action.stage == (forward ? stages - 1 : 0)) return {};
  return Message{forward ? 2 * action.stage : 2 * action.stage - 1, action.micro_batch};
}

std::vector<Instruction> add_transfers(const Actions& actions, const PipelineShape& shape, int micro_batches,
                                       int rank, bool overlap) {
  const std::vector<std::vector<Slot>> slots = simulate(actions, shape.stages(), micro_batches);
  // When the other ranks start to make what this one receives, and are done with what it sends.
  std::map<Message, int64_t> making_starts;
  std::map<Message, int64_t> use_ends;
  for (int other = 0; other < shape.ranks; ++other) {
    for (size_t i = 0; other != rank && i < actions[other].size(); ++i) {
      const auto output = output_of(actions[other][i], shape.stages());
      if (output && shape.rank_of(receiving_stage(output->link)) == rank)
        making_starts[*output] = slots[other][i].start;
      const auto input = input_of(actions[other][i], shape.stages());
      if (input && shape.rank_of(sending_stage(input->link)) == rank) use_ends[*input] = slots[other][i].end;
    }
  }

  const std::vector<Slot>& own = slots[rank];
  std::vector<Instruction> list(own.size());
  for (size_t i = 0; i < list.size(); ++i) {
    list[i].action = actions[rank][i];
    if (const auto input = input_of(list[i].action, shape.stages());
        input && making_starts.contains(*input)) {
      // A posted receive occupies part of a GPU, so it is never early if it would wait for that very action.
      const bool early = overlap && i > 0 && making_starts[*input] < own[i - 1].end;
      list[early ? i - 1 : i].receives_to_post.push_back(*input);
    }
    if (const auto output = output_of(list[i].action, shape.stages()); output && use_ends.contains(*output)) {
      const auto after = std::partition_point(
          own.begin(), own.end(), [&](const Slot& slot) { return slot.start < use_ends[*output]; });
      if (after != own.end()) list[after - own.begin()].sends_to_await.push_back(*output);
    }
  }
  return list;
}

}  // namespace weft
