// Properties of the pipeline schedules, over all small shapes and seeded larger ones.
#include "parallel/schedule.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "model/families.hpp"
#include "model/stage_layers.hpp"
#include "parallel/transfers.hpp"
#include "support/tiny_models.hpp"

namespace weft {
namespace {

using Kind = Action::Kind;

void for_many_shapes(const std::function<void(const PipelineShape&, int micro_batches)>& check) {
  std::vector<std::array<int, 3>> sizes{{4, 3, 5}, {8, 1, 16}, {8, 2, 16}, {8, 4, 16}};
  for (int ranks = 1; ranks <= 4; ++ranks) {
    for (int chunks = 1; chunks <= 3; ++chunks) {
      for (int micro_batches = 1; micro_batches <= 8; ++micro_batches)
        sizes.push_back({ranks, chunks, micro_batches});
    }
  }
  std::mt19937 random(5);
  const auto up_to = [&](unsigned most) { return static_cast<int>(1 + random() % most); };
  for (int draw = 0; draw < 25; ++draw) sizes.push_back({up_to(10), up_to(4), up_to(24)});
  for (const auto& [ranks, chunks, micro_batches] : sizes) {
    for (const Schedule schedule : {Schedule::afab, Schedule::one_f_one_b, Schedule::zb1p, Schedule::zbv}) {
      if (schedule == Schedule::zbv && chunks != 2) continue;
      SCOPED_TRACE(fmt::format("schedule {}, p={} v={} m={}", static_cast<int>(schedule), ranks, chunks,
                               micro_batches));
      check({schedule, ranks, chunks}, micro_batches);
    }
  }
}

TEST(Schedules, run_each_action_once_on_its_rank_and_in_order) {
  for_many_shapes([](const PipelineShape& shape, int micro_batches) {
    const Actions actions = training_actions(shape, micro_batches);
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

// Two pipelines side by side. A link is a queue at each end, and moves a message only when both have it at
// the front. Each action is also a blocking collective with the twin rank, as tensor, ring and data ranks
// have.
class Rendezvous {
 public:
  Rendezvous(const std::vector<std::vector<Instruction>>& lists, const PipelineShape& shape)
      : lists_(lists), shape_(shape) {}

  bool finishes(std::mt19937& random) {
    std::vector<int> order(2 * lists_.size());
    std::iota(order.begin(), order.end(), 0);
    for (bool moved = true; moved;) {
      moved = false;
      std::shuffle(order.begin(), order.end(), random);
      for (const int rank : order) moved |= advance(rank % 2, rank / 2);
    }
    for (const Side& side : sides_) {
      for (size_t rank = 0; rank < lists_.size(); ++rank) {
        if (side.phases[rank] != 3 * lists_[rank].size()) return false;
      }
      for (const auto& [link, queue] : side.sends) {
        if (!queue.empty()) return false;
      }
    }
    return true;
  }

 private:
  struct Side {
    std::vector<size_t> phases = std::vector<size_t>(16);  // Three for each instruction: post, wait, compute.
    std::map<int, std::deque<int>> sends, receives;
    std::set<Message> delivered;
  };

  static void deliver(Side& side, int link) {
    for (auto &out = side.sends[link], &in = side.receives[link]; !out.empty() && !in.empty();
         out.pop_front(), in.pop_front()) {
      if (out.front() != in.front()) return;
      side.delivered.insert({link, out.front()});
    }
  }

  bool advance(int twin, int rank) {
    Side& side = sides_.at(twin);
    size_t& phase = side.phases[rank];
    if (phase == 3 * lists_[rank].size()) return false;
    const Instruction& instruction = lists_[rank][phase / 3];
    if (phase % 3 == 0) {
      for (const auto& [link, micro_batch] : instruction.receives_to_post) {
        side.receives[link].push_back(micro_batch);
        deliver(side, link);
      }
    } else if (phase % 3 == 1) {
      for (const Message& message : instruction.sends_to_await) {
        if (!side.delivered.contains(message)) return false;
      }
      const auto input = input_of(instruction.action, shape_.stages());
      if (input && !side.delivered.contains(*input)) return false;
    } else {
      if (sides_.at(1 - twin).phases[rank] < phase) return false;
      if (const auto output = output_of(instruction.action, shape_.stages())) {
        if (shape_.rank_of(receiving_stage(output->link)) == rank)
          side.receives[output->link].push_back(output->micro_batch);
        side.sends[output->link].push_back(output->micro_batch);
        deliver(side, output->link);
      }
    }
    ++phase;
    return true;
  }

  const std::vector<std::vector<Instruction>>& lists_;
  PipelineShape shape_;
  std::array<Side, 2> sides_;
};

std::vector<std::vector<Instruction>> lists_of(const Actions& actions, const PipelineShape& shape,
                                               int micro_batches, bool overlap) {
  std::vector<std::vector<Instruction>> lists(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank)
    lists[rank] = add_transfers(actions, shape, micro_batches, rank, overlap);
  return lists;
}

TEST(Schedules, cannot_deadlock_with_unbuffered_sends) {
  std::mt19937 random(1);
  for_many_shapes([&](const PipelineShape& shape, int micro_batches) {
    for (const Actions& actions :
         {training_actions(shape, micro_batches), evaluation_actions(shape, micro_batches)}) {
      for (const bool overlap : {false, true}) {
        ASSERT_TRUE(Rendezvous(lists_of(actions, shape, micro_batches, overlap), shape).finishes(random));
      }
    }
  });
}

TEST(Schedules, waiting_for_each_send_at_once_would_deadlock) {
  const PipelineShape shape{.ranks = 2};
  auto lists = lists_of(training_actions(shape, 2), shape, 2, false);
  for (auto& list : lists) {
    for (size_t i = 1; i < list.size(); ++i) {
      list[i].sends_to_await.clear();
      if (const auto output = output_of(list[i - 1].action, 2)) list[i].sends_to_await = {*output};
    }
  }
  // A receive posted in the same instruction would save it, so the crossing sends get instructions of their
  // own.
  lists[0].insert(lists[0].begin() + 2, {{Kind::weight_backward}, {}, lists[0][2].sends_to_await});
  lists[1].insert(lists[1].begin() + 2, {{Kind::weight_backward}, {}, lists[1][2].sends_to_await});
  std::mt19937 random(1);
  EXPECT_FALSE(Rendezvous(lists, shape).finishes(random));
}

// In units of one micro-batch's F through all of a rank's layers.
double step_time(const PipelineShape& shape, int micro_batches) {
  int64_t end = 0;
  for (const auto& slots : simulate(training_actions(shape, micro_batches), shape.stages(), micro_batches)) {
    end = std::max(end, slots.back().end);
  }
  return static_cast<double>(end) / shape.chunks;
}

TEST(Schedules, have_the_published_bubbles) {
  EXPECT_EQ(step_time({Schedule::afab, 8, 1}, 16), 69);
  EXPECT_EQ(step_time({Schedule::one_f_one_b, 8, 1}, 16), 69);
  EXPECT_EQ(step_time({Schedule::one_f_one_b, 8, 2}, 16), 58.5);
  EXPECT_EQ(step_time({Schedule::one_f_one_b, 8, 4}, 16), 53.25);
  EXPECT_EQ(step_time({Schedule::zb1p, 8, 1}, 16), 55);
  EXPECT_EQ(step_time({Schedule::zbv, 8, 2}, 16), 51.5);
  for_many_shapes([](const PipelineShape& shape, int m) {
    const auto [schedule, p, v] = shape;
    const double bubble = step_time(shape, m) / (3.0 * m) - 1;
    if (schedule == Schedule::zbv && m >= 2 * p - 1) {
      ASSERT_NEAR(bubble, (p - 1) / (6.0 * m), 1e-12);
      for (const auto& slots : simulate(training_actions(shape, m), 2 * p, m)) {
        ASSERT_EQ(slots.back().end - slots.front().start, 6 * m);
      }
    } else if (schedule == Schedule::zb1p && v == 1 && m >= p) {
      ASSERT_NEAR(bubble, (p - 1) / (3.0 * m), 1e-12);
    } else if ((schedule == Schedule::afab || schedule == Schedule::one_f_one_b) && (v == 1 || m % p == 0)) {
      ASSERT_NEAR(bubble, (p - 1) / (1.0 * v * m), 1e-12);
    }
  });
}

TEST(Schedules, hold_the_published_activations) {
  for_many_shapes([](const PipelineShape& shape, int m) {
    const auto [schedule, p, v] = shape;
    const Actions actions = training_actions(shape, m);
    for (int r = 0; r < p; ++r) {
      int held = 0;
      int peak = 0;  // In chunks.
      for (const Action& action : actions[r]) {
        if (action.kind != Kind::input_backward) held += action.kind == Kind::forward ? 1 : -1;
        peak = std::max(peak, held);
      }
      const int interleaved = std::min(m * v, 2 * (p - 1 - r) + (v - 1) * p + 1);
      if (schedule == Schedule::afab) {
        ASSERT_EQ(peak, m * v);
      } else if (schedule == Schedule::zbv) {
        ASSERT_LE(peak, p * v);
      } else if (v == 1) {
        ASSERT_EQ(peak, std::min(m, schedule == Schedule::zb1p ? p : p - r));
      } else if (schedule == Schedule::one_f_one_b) {
        ASSERT_TRUE(m % p == 0 ? peak == interleaved : peak <= interleaved);
      }
    }
  });
}

TEST(Stages, the_head_and_the_embedding_count_in_the_split) {
  const auto split = [](const char* changes, const PipelineShape& shape) {
    return balance_stages(read_decoder_config(test::tiny_config("gpt2", changes)), 64, shape);
  };
  // GPT-2's head costs as much as 5.4 of its blocks.
  const char* gpt2 = R"({"hidden_size": 768, "n_inner": null, "num_hidden_layers": 12, "vocab_size": 50257})";
  EXPECT_EQ(split(gpt2, {.ranks = 2}), (std::vector{9, 3}));
  EXPECT_EQ(split(gpt2, {.ranks = 4}), (std::vector{3, 4, 4, 1}));
  EXPECT_EQ(split(gpt2, {Schedule::zbv, 2, 2}), (std::vector{2, 4, 5, 1}));
  EXPECT_EQ(split(R"({"num_hidden_layers": 3})", {.ranks = 3}), (std::vector{1, 1, 1}));
}

}  // namespace
}  // namespace weft
