// Run files.
#include <gtest/gtest.h>

#include <random>

#include "base/error.hpp"
#include "base/json.hpp"
#include "options/resolve_trainer.hpp"
#include "options/run_file.hpp"
#include "support/scratch.hpp"

namespace weft {
namespace {

using test::expect_refusal;
using test::Scratch;

TEST(RunFile, each_decay_and_the_loss_scalers_defaults_reach_the_trainer) {
  using enum optim::Decay;
  for (const auto& [name, decay] :
       {std::pair{"cosine", cosine}, {"linear", linear}, {"wsd", wsd}, {"constant", constant}})
    EXPECT_EQ(options::trainer_config({.schedule = {.decay = name}}, {}, 1).schedule.decay, decay);
  const optim::LossScaleConfig rules =
      options::loss_scale_config({.loss_scale = {.interval = 3}}, DType::fp16).value();
  EXPECT_EQ(std::tuple(rules.init, rules.growth, rules.backoff, rules.interval, rules.hysteresis),
            std::tuple(65536, 2, 0.5, 3, 2));
}

TEST(RunFile, paths_are_relative_to_where_they_were_written) {
  const Scratch scratch;
  const auto file = scratch.write("sub/a.toml", "[data]\ntrain = 'text.txt'\ntokenizer = 'bytes'\n");
  const options::Options options = options::read_run_file(file, {"data.valid=held out.txt"});
  EXPECT_EQ(options.data.train.at(0).path, std::filesystem::canonical(scratch / "sub") / "text.txt");
  EXPECT_EQ(options.data.valid.at(0).path, std::filesystem::current_path() / "held out.txt");
  EXPECT_EQ(options.data.tokenizer, "bytes");
  EXPECT_EQ(options.train.out, std::filesystem::current_path() / "runs/a");
}

TEST(RunFile, a_length_on_the_command_line_replaces_the_one_in_the_file) {
  const Scratch scratch;
  const options::Options options =
      options::read_run_file(scratch.write("a.toml", "train.steps = 5"), {"train.tokens=1e9"});
  EXPECT_EQ(options.train.steps, 0);
  EXPECT_EQ(options.train.tokens, 1000000000);
}

TEST(RunFile, the_resolved_file_reads_back_the_same) {
  const Scratch scratch;
  const options::Options options = options::read_run_file(
      scratch.write("a.toml", ""),
      {"optimizer.lr=0.30000000000000004", "data.train=a \"b\"\\é.txt", "data.shuffle=false"});
  const std::string text = options::format_run_file(options);
  const options::Options again = options::read_run_file(scratch.write("b.toml", text));
  EXPECT_EQ(again.optimizer.lr, 0.1 + 0.2);
  EXPECT_EQ(again.data.train.at(0).path, options.data.train.at(0).path);
  EXPECT_EQ(options::format_run_file(again), text);
}

TEST(RunFile, every_spelling_of_a_mixture_gives_the_same_sources) {
  const std::filesystem::path file = std::filesystem::current_path() / "a.toml";
  const std::string wanted = options::format_run_file(options::parse_run_file(
      "data.train = [{path = 'in/train a.txt', weight = 3}, {path = 'synthetic', weight = 0.5}]", file, {}));
  EXPECT_NE(wanted.find((file.parent_path() / "in/train a.txt\", weight = 3").string()), std::string::npos);
  for (const std::string& text : std::vector<std::string>{
           wanted,
           "[[data.train]]\npath = \"in\\train a.txt\"\nweight = 3\n[[data.train]]\npath = "
           "'synthetic'\nweight = 0.5",
           R"(data.train = [{path = ".\in\train a.txt", weight = 3}, {path = 'synthetic', weight = 0.5}])"})
    EXPECT_EQ(options::format_run_file(options::parse_run_file(text, file, {})), wanted) << text;
  for (const std::string list :
       {"[{path='in/train a.txt',weight=3},{path='synthetic',weight=0.5}]",
        "[{path=in/train a.txt, weight=3}, {weight=0.5, path=synthetic}]",
        R"([{"path": "in/train a.txt", "weight": 3}, {"path": "synthetic", "weight": 0.5}])"})
    EXPECT_EQ(
        options::format_run_file(options::parse_run_file("data.train = 'b'", file, {"data.train=" + list})),
        wanted)
        << list;
  EXPECT_EQ(options::parse_run_file("", file, {"data.train=[a.txt,b.txt]"}).data.train.size(), 2U);
  EXPECT_EQ(options::parse_run_file("", file, {"data.train=[a].txt"}).data.train.at(0).path.filename(),
            "[a].txt");
}

TEST(RunFile, config_overrides_nest_and_read_back_the_same) {
  const options::Options options = options::parse_run_file(
      "[model.override]\nrope_theta = 1e6\nrope_scaling = {rope_type = 'linear', factor = 2}\nold.part = 1\n",
      "a.toml",
      {"model.override.rope_scaling.rope_type=yarn", "model.override.old=null",
       R"(model.override.x={"y": [null, {"z": true}]})"});
  const options::ConfigValues wanted{{"old", "null"},
                                     {"rope_scaling.factor", "2"},
                                     {"rope_scaling.rope_type", "\"yarn\""},
                                     {"rope_theta", Json(1e6).dump()},
                                     {"x.y", Json::parse(R"([null, {"z": true}])", "").dump()}};
  EXPECT_EQ(options.model.override, wanted);
  EXPECT_EQ(options::parse_run_file(options::format_run_file(options), "b.toml", {}).model.override, wanted);
}

TEST(RunFile, any_list_or_override_is_refused_or_reads_back_the_same) {
  const std::vector<std::string> pieces{"[", "]",    "{",      "}", ",", "=", ":",    "\"",       "'",  "\\",
                                        " ", "path", "weight", "a", "2", ".", "null", "{path=b}", "[1]"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    std::string setting = trial % 2 == 0 ? "data.train=" : "model.override.a=";
    for (size_t count = random() % 8; count > 0; --count) setting += pieces[random() % pieces.size()];
    std::string text;
    try {
      text = options::format_run_file(options::parse_run_file("", "a.toml", {setting}));
    } catch (const InputError&) {
      continue;
    }
    ASSERT_EQ(options::format_run_file(options::parse_run_file(text, "a.toml", {})), text) << setting;
  }
}

TEST(RunFile, mistakes_are_refused_with_their_cure) {
  const Scratch scratch;
  std::string deep_key = "a";
  for (int i = 0; i < 50000; ++i) deep_key += ".a";
  const std::map<std::string, std::string> cases{
      {"[train]\nstep = 3", "line 2: unknown key train.step; did you mean train.steps?"},
      {"[train]\nlr = 3", "did you mean optimizer.lr?"},
      {"train.steps = 'ten'", "train.steps is \"ten\"; it must be a whole number"},
      {"train.steps = 2.5", "a whole number"},
      {"train.steps = 0", "at least 1"},
      {"optimizer.beta1 = 1", "below 1"},
      {"optimizer.lr = nan", "a number"},
      {"data.shuffle = 1", "true or false"},
      {"train.recompute = 'all'", "none, selective or full"},
      {"train.steps = 1\ntrain.epochs = 1", "both given"},
      {"data.valid = 'a'\ndata.valid_fraction = 0.1", "both given"},
      {"data.valid_fraction = 1", "below 1"},
      {"data.train = [{path = 'a', weight = 0}]",
       "weight of a source of data.train is 0; it must be above 0"},
      {"data.train = [{path = 'a', wieght = 1}]", "unknown key wieght"},
      {"data.train = [{weight = 1}]", "has no path"},
      {"data.train = ['a', {path = 'b', weight = 1}]", "give one to each"},
      {"data.train = ['a', './a']", "twice"},
      {"data.chat_template = 'llama'", "chatml, qwen3, llama3 or mistral"},
      {"model.override.rope_theta = inf", "finite number"},
      {"[train", "line 1: not valid TOML"},
      {deep_key + " = 1", "more than 64 parts"},
  };
  for (const auto& one : cases)
    expect_refusal([&] { options::read_run_file(scratch.write("a.toml", one.first)); }, one.second);
}

}  // namespace
}  // namespace weft
