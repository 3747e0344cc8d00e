// The option table's columns, and what settings resolve to.
#include <gtest/gtest.h>

#include <set>

#include "hf/families.hpp"
#include "options/key_advice.hpp"
#include "options/resolve_layout.hpp"
#include "options/resolve_trainer.hpp"
#include "options/run_file.hpp"
#include "support/scratch.hpp"
#include "support/tiny_models.hpp"

namespace weft::options {
namespace {

Options settings(const std::string& file, const std::vector<std::string>& overrides = {}) {
  return parse_run_file(file, "a.toml", overrides);
}

engine::Layout layout_on_two_ranks(const Options& options) {
  return plan_layout(options, hf::read_decoder_config(test::tiny_config("llama")), {0, 0}, {});
}

constexpr const char* kSmallRun = "data.seq_len = 8\ntrain = {global_batch = 4, precision = 'fp16'}";

TEST(Aliases, cp_is_sp_and_is_written_as_sp) {
  const std::string wanted = format_run_file(settings("parallel.sp = 2"));
  EXPECT_EQ(wanted.find("cp ="), std::string::npos);
  EXPECT_EQ(format_run_file(settings("parallel.cp = 2")), wanted);
  EXPECT_EQ(format_run_file(settings("parallel = {cp = 2, sp = 2}")), wanted);
  EXPECT_EQ(format_run_file(settings("parallel.sp = 4", {"parallel.cp=2"})), wanted);
  EXPECT_EQ(format_run_file(settings("parallel.cp = 4", {"parallel.sp=2"})), wanted);
  EXPECT_EQ(settings("parallel.sp = 4", {"parallel.cp="}).parallel.cp, 1);
  EXPECT_EQ(settings("", {"parallel.cp=2"}).parallel.held_keys, std::vector<std::string>{"parallel.sp"});
  EXPECT_EQ(advice_on_key("train.cp"), "did you mean parallel.cp?");
}

TEST(Aliases, two_values_in_one_place_are_refused) {
  test::expect_refusal([] { settings("parallel = {cp = 2, sp = 4}"); },
                       "parallel.cp is 2 and parallel.sp is 4");
  test::expect_refusal([] { settings("", {"parallel.sp=4", "parallel.cp=2"}); }, "two names of one key");
  EXPECT_EQ(settings("", {"parallel.sp=", "parallel.cp=2"}).parallel.cp, 2);
}

TEST(OptionTable, a_row_must_say_whether_a_resume_keeps_it) {
  static_assert(!std::is_default_constructible_v<OnResume>);
  Options options;
  std::set<std::string_view> kept;
  for (const Option& option : option_table(options)) {
    if (option.on_resume.is_kept) kept.insert(option.key);
  }
  for (const char* key :
       {"model.from", "data.valid_fraction", "train.seed", "train.precision", "loss_scale.max"})
    EXPECT_TRUE(kept.contains(key)) << key;
  for (const char* key : {"data.valid", "train.micro_batch", "parallel.sp", "checkpoint.keep"})
    EXPECT_FALSE(kept.contains(key)) << key;
}

TEST(Resolve, every_choice_has_a_meaning_and_no_other_word_has) {
  Options defaults;
  for (const Option& option : option_table(defaults)) {
    if (!std::holds_alternative<std::string*>(option.value)) continue;
    for (const std::string& choice : option.choices) {
      const Options options =
          settings(kSmallRun, {"parallel.tp=2", fmt::format("{}={}", option.key, choice)});
      EXPECT_NO_THROW(trainer_config(options, layout_on_two_ranks(options), 1)) << option.key << choice;
    }
  }
  Options options = settings(kSmallRun);
  options.train.recompute = "some";
  EXPECT_THROW(layout_on_two_ranks(options), std::runtime_error);
}

TEST(Resolve, the_recorded_settings_hold_what_the_run_uses) {
  const Options given = settings(kSmallRun, {"train.epochs=2", "schedule.decay=wsd"});
  const engine::Layout layout = layout_on_two_ranks(given);
  const Options recorded =
      as_recorded(given, layout, trainer_config(given, layout, steps_of_run(given, [] { return 60; })));
  EXPECT_EQ(recorded.train.steps, 30);
  EXPECT_EQ(recorded.train.epochs, 0);
  EXPECT_EQ(recorded.schedule.decay_steps, 3);
  EXPECT_EQ(recorded.loss_scale.init, 65536);
  EXPECT_EQ(recorded.parallel.dp, 2);
}

TEST(Advice, the_largest_user_of_memory_comes_first) {
  const std::string advice = advice_on_memory({1 << 20, 0, 0, 1 << 30, 0});
  EXPECT_TRUE(advice.starts_with("\n  activations: ")) << advice;
  EXPECT_NE(advice.find("weights: "), std::string::npos);
  EXPECT_EQ(advice.find("gradients"), std::string::npos);
}

}  // namespace
}  // namespace weft::options
