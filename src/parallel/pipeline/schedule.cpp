#include "parallel/pipeline/schedule.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/range.hpp"

namespace weft::parallel {
namespace {

using Kind = Action::Kind;

// Builds one rank's list. Asked for an action on a chunk, it takes the next micro-batch that this kind has
// not had there. So a schedule may be written for more micro-batches than exist: the surplus is left out.
class ListBuilder {
 public:
  ListBuilder(const PipelineShape& shape, int rank, int micro_batches)
      : shape_(shape), rank_(rank), micro_batches_(micro_batches), taken_(shape.chunks) {}

  void add(Kind kind, int chunk) {
    const int micro_batch = taken_[chunk].at(static_cast<size_t>(kind))++;
    if (micro_batch < micro_batches_) list.push_back({kind, shape_.stage_of(rank_, chunk), micro_batch});
  }
  void repeat(int times, std::initializer_list<std::pair<Kind, int>> pattern) {
    for (int i = 0; i < times; ++i) {
      for (const auto& [kind, chunk] : pattern) add(kind, chunk);
    }
  }

  std::vector<Action> list;

 private:
  PipelineShape shape_;
  int rank_, micro_batches_;
  std::vector<std::array<int, 4>> taken_;
};

// Micro-batches go through the chunks in groups of one for each rank. The last group is filled up: with a
// short one the ranks would deadlock, for example at 4 ranks, 3 chunks and 5 micro-batches.
int slots_of(const PipelineShape& shape, int micro_batches) {
  return static_cast<int>(round_up(micro_batches, shape.ranks)) * shape.chunks;
}

void add_alternating(ListBuilder& builder, const PipelineShape& shape, int rank, int micro_batches) {
  const int slots = slots_of(shape, micro_batches);
  const int later_ranks = shape.ranks - 1 - rank;
  int warm_up = shape.chunks == 1 ? later_ranks : 2 * later_ranks + (shape.chunks - 1) * shape.ranks;
  if (shape.schedule == Schedule::afab) warm_up = slots;
  warm_up = std::min(warm_up, slots);
  const bool splits = shape.splits_backward();
  const int weight_lag = splits ? rank : 0;

  const auto chunk_of = [&](int slot) { return slot / shape.ranks % shape.chunks; };
  const auto add_backward = [&](Kind kind, int slot) {
    if (slot >= 0 && slot < slots) builder.add(kind, shape.chunks - 1 - chunk_of(slot));
  };
  for (int slot = 0; slot < slots + warm_up + weight_lag; ++slot) {
    if (slot < slots) builder.add(Kind::forward, chunk_of(slot));
    add_backward(splits ? Kind::input_backward : Kind::backward, slot - warm_up);
    if (splits) add_backward(Kind::weight_backward, slot - warm_up - weight_lag);
  }
}

// Chunk a is on the way down the ranks, and chunk b on the way back up.
void add_v_shape(ListBuilder& builder, int ranks, int rank, int micro_batches) {
  constexpr std::pair fa{Kind::forward, 0}, ba{Kind::input_backward, 0}, wa{Kind::weight_backward, 0};
  constexpr std::pair fb{Kind::forward, 1}, bb{Kind::input_backward, 1}, wb{Kind::weight_backward, 1};
  builder.repeat(2 * (ranks - rank) - 1, {fa});
  builder.repeat(rank, {fb, fa});
  builder.repeat(ranks - rank, {fb, bb, wb});
  builder.repeat(std::max(micro_batches, 2 * ranks - 1) - ranks, {fa, ba, wa, fb, bb, wb});
  builder.repeat(rank, {ba, bb});
  builder.repeat(ranks - rank, {ba, wa});
  builder.repeat(rank, {wb});
  builder.repeat(rank, {wa});
}

int64_t duration_of(Kind kind, const StageDurations& stage) {
  if (kind == Kind::forward) return stage.forward;
  if (kind == Kind::backward) return stage.input_backward + stage.weight_backward;
  return kind == Kind::input_backward ? stage.input_backward : stage.weight_backward;
}

}  // namespace

int PipelineShape::stage_of(int rank, int chunk) const {
  return chunk * ranks + (schedule == Schedule::zbv && chunk == 1 ? ranks - 1 - rank : rank);
}

int PipelineShape::rank_of(int stage) const {
  return schedule == Schedule::zbv && stage >= ranks ? stages() - 1 - stage : stage % ranks;
}

Actions training_actions(const PipelineShape& shape, int micro_batches) {
  WEFT_ASSERT(shape.schedule != Schedule::zbv || shape.chunks == 2);
  Actions actions(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank) {
    ListBuilder builder(shape, rank, micro_batches);
    if (shape.schedule == Schedule::zbv) {
      add_v_shape(builder, shape.ranks, rank, micro_batches);
    } else {
      add_alternating(builder, shape, rank, micro_batches);
    }
    actions[rank] = std::move(builder.list);
  }
  return actions;
}

Actions evaluation_actions(const PipelineShape& shape, int micro_batches) {
  Actions actions = training_actions(shape, micro_batches);
  for (auto& list : actions)
    std::erase_if(list, [](const Action& action) { return action.kind != Kind::forward; });
  return actions;
}

std::vector<std::vector<Slot>> simulate(const Actions& actions, int stages, int micro_batches,
                                        std::vector<StageDurations> durations) {
  constexpr int64_t kNotYet = -1;
  durations.resize(stages);
  // When each stage's output, and the gradient of its input, exist.
  std::vector<int64_t> outputs(static_cast<size_t>(stages) * micro_batches, kNotYet);
  std::vector<int64_t> gradients = outputs;
  std::vector<std::vector<Slot>> slots(actions.size());
  for (bool moved = true; moved;) {
    moved = false;
    for (size_t rank = 0; rank < actions.size(); ++rank) {
      while (slots[rank].size() < actions[rank].size()) {
        const auto [kind, stage, micro_batch] = actions[rank][slots[rank].size()];
        const size_t here = static_cast<size_t>(stage) * micro_batches + micro_batch;
        int64_t ready = gradients[here];
        if (kind == Kind::forward) {
          ready = stage == 0 ? 0 : outputs[here - micro_batches];
        } else if (kind != Kind::weight_backward) {
          ready = stage + 1 == stages ? outputs[here] : gradients[here + micro_batches];
        }
        if (ready == kNotYet) break;
        const bool is_sent =
            kind == Kind::forward ? stage > 0 : kind != Kind::weight_backward && stage + 1 < stages;
        if (is_sent) ready += durations[stage].transfer;
        const int64_t start = std::max(ready, slots[rank].empty() ? 0 : slots[rank].back().end);
        slots[rank].push_back({start, start + duration_of(kind, durations[stage])});
        if (kind != Kind::weight_backward)
          (kind == Kind::forward ? outputs : gradients)[here] = slots[rank].back().end;
        moved = true;
      }
    }
  }
  for (size_t rank = 0; rank < actions.size(); ++rank)
    WEFT_ASSERT(slots[rank].size() == actions[rank].size());
  return slots;
}

}  // namespace weft::parallel
