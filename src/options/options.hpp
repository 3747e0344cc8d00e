// Every setting of a run. options.cpp has the table that names, describes and limits them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "optim/config.hpp"

namespace weft::options {

// They change the rounding, so with train.exact they are part of the run.
constexpr auto kExactKeys = std::to_array<std::string_view>(
    {"train.micro_batch", "train.gemm", "optimizer.offload", "parallel.tp", "parallel.tp_mode",
     "parallel.tp_plan", "parallel.sp", "parallel.ulysses", "parallel.inner_ring", "parallel.ep"});

// Both ends belong to it.
struct StepRange {
  int64_t first = 0, last = 0;
};

// One entry of data.train or data.valid.
struct DataSource {
  std::filesystem::path path;
  double weight = 0;  // Its share of the tokens, relative to the others'. With 0 its size decides.
};

// A dotted key of the model's config, and its new value as JSON.
struct ConfigValues : std::map<std::string, std::string> {
  using map::map;
};

// From weft's name for a column to the data's.
using ColumnNames = std::map<std::string, std::string>;

// A text that stays out of messages and of the run folder.
struct Secret {
  std::string text;

  bool empty() const { return text.empty(); }
};

// The settings as a user gives them. An empty text, or a number below the key's least value, means "not
// given".
struct Options {
  struct Model {
    std::filesystem::path from, config;
    std::string carry = "weights";
    ConfigValues override;
    std::string quantize;
    double router_bias_rate = 0;
  } model;

  struct Lora {
    std::filesystem::path from;
    int64_t rank = 0;
    double alpha = 0;
    double dropout = -1;
    std::vector<std::string> targets, modules_to_save;
    bool rslora = false;

    bool is_on() const { return rank > 0 || !from.empty(); }
  } lora;

  struct Data {
    std::vector<DataSource> train, valid;
    double valid_fraction = 0;
    std::filesystem::path tokenizer;
    std::string chat_template;  // A built-in template's name, or an absolute path.
    ColumnNames columns;
    std::string bad_records = "stop";
    std::string too_long = "drop";
    int64_t seq_len = 0;
    std::string attention = "causal";
    bool shuffle = true;
    int64_t min_length = 0;
    std::vector<StepRange> skip;
    std::vector<std::string> special_tokens;
  } data;

  struct Train {
    std::filesystem::path out;
    int64_t steps = 0;
    double epochs = 0;
    int64_t tokens = 0;
    int64_t global_batch = 0;
    int64_t micro_batch = 0;
    std::string precision;
    std::string device = "auto";
    std::string gemm = "auto";
    bool deterministic = false;
    bool exact = false;
    std::string recompute = "none";
    int64_t seed = 0;
    int64_t threads = 0;
    int64_t stop_after = 0;
    int64_t eval_every = 0;
    int64_t eval_windows = 0;
    bool allow_changes = false;
    double timeout_s = 600;
    int64_t max_bad_steps = 3;
    std::string objective = "lm";
    double z_loss = 0;
    std::vector<std::string> freeze;
    bool eval_at_start = false;

    int64_t last_step() const { return stop_after > 0 ? std::min(stop_after, steps) : steps; }
  } train;

  struct Dpo {
    double beta = 0;
  } dpo;

  struct Optimizer : optim::OptimizerConfig {
    std::string kind = "adamw";
    double given_momentum = -1;
    bool offload = false;
  } optimizer;

  struct Schedule {
    std::string decay = "cosine";
    int64_t warmup_steps = 0;
    double warmup_ratio = -1;
    int64_t init_steps = 0;
    double min_lr = 0;
    int64_t decay_steps = -1;
  } schedule;

  optim::LossScaleConfig loss_scale;

  struct Parallel {
    bool automatic = false;
    std::vector<std::string> held_keys;  // Those of the command line, which the planner may not choose.
    int64_t dp = 0;
    int64_t tp = 1;
    std::string tp_mode = "all_reduce";
    std::string tp_plan = "megatron";
    int64_t cp = 1;
    int64_t ulysses = 1;
    int64_t inner_ring = 0;
    int64_t ep = 1;
    int64_t pp = 1;
    std::string schedule = "1f1b";
    int64_t chunks = 0;
    std::vector<int64_t> stage_layers;
    int64_t zero = 0;
    int64_t zero_size = 0;
    bool overlap = true;
    double bucket_mb = 0;
  } parallel;

  struct Checkpoint {
    bool enabled = true;
    int64_t every = 0;
    double every_minutes = 30;
    int64_t keep = 2;
    int64_t keep_every = -1;
    bool keep_best = false;
  } checkpoint;

  struct Monitor {
    bool tensorboard = true;
    Secret webhook;
    std::string webhook_format = "auto";
    int64_t detail_every = 0;
    bool trace = false;
  } monitor;
};

// Whether a resumed run must keep a key as it was. It has no default, so that a new row of the table has to
// say.
struct OnResume {
  constexpr explicit OnResume(bool kept) : is_kept(kept) {}
  bool is_kept;
};
constexpr OnResume kKept(true), kFree(false);

// One key, bound to its place in an `Options`.
struct Option {
  std::string_view key;
  OnResume on_resume;
  std::variant<bool*, int64_t*, double*, std::string*, std::filesystem::path*, std::vector<int64_t>*,
               std::vector<StepRange>*, std::vector<DataSource>*, ConfigValues*, ColumnNames*, Secret*,
               std::vector<std::string>*, std::vector<optim::ParameterGroup>*>
      value;
  std::string_view help;
  double least = 0;
  double most = 1e15;
  // For a text, all that it may be. For a path, words that name no file.
  std::vector<std::string> choices;
  std::string_view when_absent;  // What holds if the key has no value.
  bool or_path = false;          // A text that is none of the choices is a path.
  bool may_be_on_hub = false;    // A path may be a name in the Hugging Face cache instead.
  std::string_view alias_of;     // The key of which this is a second name.

  bool given() const;
  bool takes_paths() const;
  // Gives it its default.
  void clear() const;
  // As TOML.
  std::string text() const;
};

// Each setting once, under the key that weft writes.
std::vector<Option> option_table(Options& options);
// Every key that may be typed.
std::vector<Option> option_table_with_aliases(Options& options);
// The key that weft writes for one that was typed.
std::string main_key(std::string_view key);

// What the value of a key with choices stands for.
template <class Value>
Value named(std::string_view name, std::initializer_list<std::pair<std::string_view, Value>> values) {
  for (const auto& [known, value] : values) {
    if (known == name) return value;
  }
  fail("internal error: the choice \"{}\" has no meaning", name);
}

// All keys with their meanings and defaults: for a terminal, and as the manual's Markdown table.
std::string describe_options();
std::string tabulate_options();

}  // namespace weft::options
