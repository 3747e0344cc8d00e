// The decoder on a ring.
#include <gtest/gtest.h>

#include "harness.hpp"
#include "support/tiny_models.hpp"

namespace weft::test {
namespace {

std::string whole_ring() { return fmt::format("parallel.sp={}", machine().job.size()); }

TEST(ContextParallel, every_family_has_the_gradients_of_one_rank) {
  for (const std::string& family : tiny_families()) {
    expect_same_as_one_rank(tiny_config(family), {whole_ring(), "parallel.zero=2", "train.micro_batch=3"});
  }
  expect_same_as_one_rank(tiny_config("mistral"),
                          {whole_ring(), "parallel.inner_ring=1", "data.attention=causal"});
}

TEST(ContextParallel, a_sequence_may_be_shorter_than_the_ring) {
  expect_same_as_one_rank(tiny_config("gpt2"),
                          {whole_ring(), "data.seq_len=1", "data.attention=causal", "train.micro_batch=1"});
}

TEST(ContextWithOthers, composes_and_keeps_every_bit_with_overlap_and_recomputation) {
  const std::vector<Overrides> layouts{
      {"parallel.sp=4", "parallel.inner_ring=2", "parallel.zero=3", "parallel.zero_size=2"},
      {"parallel.sp=2", "parallel.tp=2", "parallel.tp_mode=reduce_scatter", "parallel.pp=2",
       "parallel.schedule=zb1p"},
      {"parallel.sp=2", "parallel.tp=2", "parallel.tp_plan=mixed", "parallel.zero=1"}};
  for (const char* family : {"gpt2", "llama"}) {
    const Outcome alone = run_alone(tiny_config(family), {});
    for (Overrides overrides : layouts) {
      const Outcome outcome = run_on_all_ranks(tiny_config(family), overrides);
      expect_close(outcome, alone);
      overrides.insert(overrides.end(), {"parallel.overlap=false", "train.recompute=full"});
      expect_same_bits(run_on_all_ranks(tiny_config(family), overrides), outcome);
    }
  }
}

}  // namespace
}  // namespace weft::test
