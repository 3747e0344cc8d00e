#include <gtest/gtest.h>

#include "harness.hpp"
#include "support/tiny_models.hpp"

namespace weft::test {
namespace {

TEST(DataParallel, every_family_has_the_gradients_of_one_rank) {
  for (const std::string& family : tiny_families()) {
    expect_same_as_one_rank(tiny_config(family), {"train.micro_batch=2", "parallel.bucket_mb=0.003"});
  }
}

TEST(DataParallel, a_rank_without_sequences_changes_nothing) {
  expect_same_as_one_rank(tiny_config("gpt2"), {"train.global_batch=1"});
  expect_same_as_one_rank(tiny_config("qwen3"), {"train.global_batch=1", "data.attention=causal"});
}

TEST(DataParallel, reruns_overlap_and_recomputation_keep_every_bit) {
  for (const char* family : {"gpt2", "qwen3"}) {
    const Outcome first = run_on_all_ranks(tiny_config(family), {"train.micro_batch=1"});
    for (const char* setting : {"parallel.overlap=true", "parallel.overlap=false",
                                "train.recompute=selective", "train.recompute=full"}) {
      expect_same_bits(run_on_all_ranks(tiny_config(family), {"train.micro_batch=1", setting}), first);
    }
  }
}

}  // namespace
}  // namespace weft::test
