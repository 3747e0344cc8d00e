// Properties of the pipeline schedules, over all small shapes and seeded larger ones.
#include "parallel/pipeline/schedule.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include "hf/families.hpp"
#include "model/stage_layers.hpp"
#include "parallel/pipeline/transfers.hpp"
#include "support/tiny_models.hpp"

namespace weft {
namespace {

using Kind = parallel::Action::Kind;

void for_many_shapes(const std::function<void(const parallel::PipelineShape&, int micro_batches)>& check) {
  std::vector<std::array<int, 3>> sizes{{4, 3, 5}, {8, 1, 16}, {8, 2, 16}, {8, 4, 16}};
  for (int ranks = 1; ranks <= 4; ++ranks) {
    for (int chunks = 1; chunks <= 3; ++chunks) {
      for (int micro_batches = 1; micro_batches <= 8; ++micro_batches)
        sizes.push_back({ranks, chunks, micro_batches});
    }
  }
  std::mt19937 random(5);
  const auto up_to = [&](unsigned most) { return static_cast<int>(1 + random() % most); };
  for (int ranks = 2; ranks <= 16; ++ranks) {
    sizes.push_back({ranks, 2, up_to(4 * ranks)});
    sizes.push_back({ranks, up_to(4), up_to(4 * ranks)});
  }
  for (const auto& [ranks, chunks, micro_batches] : sizes) {
    for (const parallel::Schedule schedule : {parallel::Schedule::afab, parallel::Schedule::one_f_one_b,
                                              parallel::Schedule::zb1p, parallel::Schedule::zbv}) {
      if (schedule == parallel::Schedule::zbv && chunks != 2) continue;
      SCOPED_TRACE(fmt::format("schedule {}, p={} v={} m={}", static_cast<int>(schedule), ranks, chunks,
                               micro_batches));
      check({schedule, ranks, chunks}, micro_batches);
    }
  }
}

TEST(Schedules, run_each_action_once_on_its_rank_and_in_order) {
  for_many_shapes([](const parallel::PipelineShape& shape, int micro_batches) {
    const parallel::Actions actions = parallel::training_actions(shape, micro_batches);
    std::map<std::pair<int, int>, std::string> seen;
    for (int rank = 0; rank < shape.ranks; ++rank) {
      for (const auto& [kind, stage, micro_batch] : actions[rank]) {
        ASSERT_EQ(shape.rank_of(stage), rank);
        seen[{stage, micro_batch}] += std::array{"F", "BW", "B", "W"}[static_cast<size_t>(kind)];
      }
    }
    ASSERT_EQ(std::ssize(seen), shape.stages() * micro_batches);
    for (const auto& [key, order] : seen) ASSERT_EQ(order, "FBW");
  });
}

// What one GPU is given, in the host's order.
struct Turn {
  enum class Kind : uint8_t { receive, compute, send } kind;
  std::optional<parallel::Message>
      message;  // For `compute`, the input that must have come from another rank.
};

std::vector<Turn> turns_of(const std::vector<parallel::Instruction>& list,
                           const parallel::PipelineShape& shape, int rank) {
  std::vector<Turn> turns;
  std::set<parallel::Message> sent;
  for (const auto& [action, receives, awaited] : list) {
    for (const parallel::Message& message : receives) turns.push_back({Turn::Kind::receive, message});
    for (const parallel::Message& message : awaited) EXPECT_EQ(sent.erase(message), 1);
    const auto input = parallel::input_of(action, shape.stages()),
               output = parallel::output_of(action, shape.stages());
    const bool local = !input || shape.rank_of(parallel::sending_stage(input->link)) == rank;
    turns.push_back({Turn::Kind::compute, local ? std::nullopt : input});
    if (!output || shape.rank_of(parallel::receiving_stage(output->link)) == rank) continue;
    turns.push_back({Turn::Kind::send, output});
    sent.insert(*output);
  }
  return turns;
}

// Each GPU does one thing at a time, and a message moves only when both ends have it next. Returns the most
// received messages that any rank held unused, or nothing after a deadlock.
std::optional<int> play_strictly(const std::vector<std::vector<parallel::Instruction>>& lists,
                                 const parallel::PipelineShape& shape) {
  std::vector<std::vector<Turn>> turns(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank) turns[rank] = turns_of(lists[rank], shape, rank);
  std::vector<size_t> at(shape.ranks);
  std::vector<std::set<parallel::Message>> held(shape.ranks);
  size_t most_held = 0;
  const auto advance = [&](int rank) {
    if (at[rank] == turns[rank].size()) return false;
    const auto& [kind, message] = turns[rank][at[rank]];
    if (kind == Turn::Kind::receive) return false;
    if (message && kind == Turn::Kind::compute && held[rank].erase(*message) == 0) return false;
    if (message && kind == Turn::Kind::send) {
      const int peer = shape.rank_of(parallel::receiving_stage(message->link));
      if (at[peer] == turns[peer].size()) return false;
      const Turn& other = turns[peer][at[peer]];
      if (other.kind != Turn::Kind::receive || other.message != message) return false;
      held[peer].insert(*message);
      most_held = std::max(most_held, held[peer].size());
      ++at[peer];
    }
    ++at[rank];
    return true;
  };
  for (bool moved = true; moved;) {
    moved = false;
    for (int rank = 0; rank < shape.ranks; ++rank) moved |= advance(rank);
  }
  for (int rank = 0; rank < shape.ranks; ++rank) {
    if (at[rank] < turns[rank].size() || !held[rank].empty()) return {};
  }
  return most_held;
}

std::vector<std::vector<parallel::Instruction>> lists_of(const parallel::Actions& actions,
                                                         const parallel::PipelineShape& shape,
                                                         int micro_batches, bool overlap) {
  std::vector<std::vector<parallel::Instruction>> lists(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank)
    lists[rank] = parallel::add_transfers(actions, shape, micro_batches, rank, overlap);
  return lists;
}

TEST(Schedules, finish_when_each_gpu_does_one_thing_at_a_time) {
  for_many_shapes([&](const parallel::PipelineShape& shape, int micro_batches) {
    for (const parallel::Actions& actions : {parallel::training_actions(shape, micro_batches),
                                             parallel::evaluation_actions(shape, micro_batches)}) {
      for (const bool overlap : {false, true}) {
        const int buffers =
            play_strictly(lists_of(actions, shape, micro_batches, overlap), shape).value_or(-1);
        ASSERT_GE(buffers, 0) << "deadlock";
        const int interleaved =
            shape.schedule == parallel::Schedule::zbv ? 3 : std::max(4, shape.ranks / 2 + 2);
        ASSERT_LE(buffers, shape.chunks == 1 ? 2 : interleaved);
      }
    }
  });
}

TEST(Schedules, posting_each_receive_just_before_its_use_would_deadlock) {
  const parallel::PipelineShape shape{.ranks = 2};
  auto lists = lists_of(parallel::training_actions(shape, 4), shape, 4, true);
  for (auto& list : lists) {
    for (parallel::Instruction& instruction : list) {
      instruction.receives_to_post.clear();
      if (const auto input = parallel::input_of(instruction.action, 2))
        instruction.receives_to_post = {*input};
    }
  }
  EXPECT_FALSE(play_strictly(lists, shape));
}

// In units of one micro-batch's F through all of a rank's layers.
double step_time(const parallel::PipelineShape& shape, int micro_batches) {
  int64_t end = 0;
  for (const auto& slots :
       parallel::simulate(parallel::training_actions(shape, micro_batches), shape.stages(), micro_batches)) {
    end = std::max(end, slots.back().end);
  }
  return static_cast<double>(end) / shape.chunks;
}

TEST(Schedules, have_the_published_bubbles) {
  EXPECT_EQ(step_time({parallel::Schedule::afab, 8, 1}, 16), 69);
  EXPECT_EQ(step_time({parallel::Schedule::one_f_one_b, 8, 1}, 16), 69);
  EXPECT_EQ(step_time({parallel::Schedule::one_f_one_b, 8, 2}, 16), 58.5);
  EXPECT_EQ(step_time({parallel::Schedule::one_f_one_b, 8, 4}, 16), 53.25);
  EXPECT_EQ(step_time({parallel::Schedule::zb1p, 8, 1}, 16), 55);
  EXPECT_EQ(step_time({parallel::Schedule::zbv, 8, 2}, 16), 51.5);
  for_many_shapes([](const parallel::PipelineShape& shape, int m) {
    const auto [schedule, p, v] = shape;
    const double bubble = step_time(shape, m) / (3.0 * m) - 1;
    if (schedule == parallel::Schedule::zbv && m >= 2 * p - 1) {
      ASSERT_NEAR(bubble, (p - 1) / (6.0 * m), 1e-12);
      for (const auto& slots : parallel::simulate(parallel::training_actions(shape, m), 2 * p, m)) {
        ASSERT_EQ(slots.back().end - slots.front().start, 6 * m);
      }
    } else if (schedule == parallel::Schedule::zb1p && v == 1 && m >= p) {
      ASSERT_NEAR(bubble, (p - 1) / (3.0 * m), 1e-12);
    } else if ((schedule == parallel::Schedule::afab || schedule == parallel::Schedule::one_f_one_b) &&
               (v == 1 || m % p == 0)) {
      ASSERT_NEAR(bubble, (p - 1) / (1.0 * v * m), 1e-12);
    }
  });
}

TEST(Schedules, hold_the_published_activations) {
  for_many_shapes([](const parallel::PipelineShape& shape, int m) {
    const auto [schedule, p, v] = shape;
    const parallel::Actions actions = parallel::training_actions(shape, m);
    for (int r = 0; r < p; ++r) {
      int held = 0;
      int peak = 0;  // In chunks.
      for (const parallel::Action& action : actions[r]) {
        if (action.kind != Kind::input_backward) held += action.kind == Kind::forward ? 1 : -1;
        peak = std::max(peak, held);
      }
      const int interleaved = std::min(m * v, 2 * (p - 1 - r) + (v - 1) * p + 1);
      if (schedule == parallel::Schedule::afab) {
        ASSERT_EQ(peak, m * v);
      } else if (schedule == parallel::Schedule::zbv) {
        ASSERT_LE(peak, p * v);
      } else if (v == 1) {
        ASSERT_EQ(peak, std::min(m, schedule == parallel::Schedule::zb1p ? p : p - r));
      } else if (schedule == parallel::Schedule::one_f_one_b) {
        ASSERT_TRUE(m % p == 0 ? peak == interleaved : peak <= interleaved);
      }
    }
  });
}

TEST(Stages, the_head_and_the_embedding_count_in_the_split) {
  const auto split = [](const char* changes, const parallel::PipelineShape& shape) {
    model::LayerTraces traces(hf::read_decoder_config(test::tiny_config("gpt2", changes)));
    return balance_stages(traces, 64, shape);
  };
  // GPT-2's head costs as much as 5.4 of its blocks.
  const char* gpt2 = R"({"hidden_size": 768, "n_inner": null, "num_hidden_layers": 12, "vocab_size": 50257})";
  EXPECT_EQ(split(gpt2, {.ranks = 2}), (std::vector{9, 3}));
  EXPECT_EQ(split(gpt2, {.ranks = 4}), (std::vector{3, 4, 4, 1}));
  EXPECT_EQ(split(gpt2, {parallel::Schedule::zbv, 2, 2}), (std::vector{2, 4, 5, 1}));
  EXPECT_EQ(split(R"({"num_hidden_layers": 3})", {.ranks = 3}), (std::vector{1, 1, 1}));
}

}  // namespace
}  // namespace weft
