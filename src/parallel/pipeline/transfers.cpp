#include "parallel/pipeline/transfers.hpp"

#include <algorithm>
#include <map>
#include <tuple>

namespace weft::parallel {
namespace {

// A message's place in the order. Of those made at the same moment, outputs go before gradients: the later
// stage is usually the slower, and so gets its input while it still works.
using Turn = std::tuple<int64_t, int, int>;

Turn turn_of(const Message& message, const Slot& making) {
  return {making.end, message.link % 2, message.link};
}

}  // namespace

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
  std::map<Turn, Message> incoming;
  std::map<Message, int64_t> use_ends;  // When the other ranks are done with what this one sends.
  for (int other = 0; other < shape.ranks; ++other) {
    for (size_t i = 0; other != rank && i < actions[other].size(); ++i) {
      const auto output = output_of(actions[other][i], shape.stages());
      if (output && shape.rank_of(receiving_stage(output->link)) == rank)
        incoming[turn_of(*output, slots[other][i])] = *output;
      const auto input = input_of(actions[other][i], shape.stages());
      if (input && shape.rank_of(sending_stage(input->link)) == rank) use_ends[*input] = slots[other][i].end;
    }
  }

  const std::vector<Slot>& own = slots[rank];
  std::vector<Instruction> list(own.size());
  for (size_t i = 0; i < list.size(); ++i) {
    list[i].action = actions[rank][i];
    const auto output = output_of(list[i].action, shape.stages());
    const bool sends = output && use_ends.contains(*output);
    const Turn first_later =
        sends ? turn_of(*output, own[i]) : Turn{(overlap ? own[i].end : own[i].start) + 1, 0, 0};
    for (auto next = incoming.begin(); next != incoming.end() && next->first < first_later;
         next = incoming.erase(next))
      list[i].receives_to_post.push_back(next->second);
    if (!sends) continue;
    // Waiting only frees the buffer, so it comes where it should cost nothing.
    const auto after =
        std::ranges::partition_point(own, [&](const Slot& slot) { return slot.start < use_ends[*output]; });
    if (after != own.end()) list[after - own.begin()].sends_to_await.push_back(*output);
  }
  return list;
}

}  // namespace weft::parallel
