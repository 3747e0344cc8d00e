// weft plan
#include "cli/plan.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/strings.hpp"
#include "options/run_file.hpp"
#include "plan/choices.hpp"
#include "run/inputs.hpp"
#include "run/run_setup.hpp"

namespace weft::cli {
namespace {

constexpr int64_t kDefaultPlans = 10;

// A plan needs neither the weights nor the tokenizer, which a laptop may well lack.
hf::ModelSource open_config(options::Options options) {
  if (options.data.special_tokens.empty()) options.data.tokenizer.clear();
  std::error_code absent;
  if (const std::filesystem::path config = options.model.from / "config.json";
      !options.model.from.empty() && std::filesystem::is_regular_file(config, absent)) {
    options.model.config = config;
    options.model.from.clear();
  }
  return run::open_model(options, {});
}

// 0 if it is unknown.
int64_t count_steps(const options::Options& options) try {
  return options::steps_of_run(options, [&] {
    run::check_complete(options);
    return run::open_training_data(options, run::open_model(options, {})).sequences_per_epoch();
  });
} catch (const InputError& error) {
  log_line(fmt::format("note: the time to finish is unknown, since train.epochs needs the data: {}",
                       error.what()));
  return 0;
}

int ranks_to_plan_for(const Arguments& arguments) {
  if (!arguments.has("ranks")) refuse("--ranks is missing; give the ranks to plan for, such as --ranks 8");
  const int64_t ranks = arguments.count("ranks", 0);
  if (ranks < 1 || ranks > plan::kMostPlannedRanks)
    refuse("--ranks is {}; it must be from 1 to {}", ranks, format_count(plan::kMostPlannedRanks));
  return static_cast<int>(ranks);
}

int run_plan(const Arguments& arguments, Runtime& runtime) {
  const int ranks = ranks_to_plan_for(arguments);
  const int64_t count = arguments.count("top", kDefaultPlans);
  if (count == 0) refuse("--top is 0, which would list nothing; give at least 1");
  std::optional<int> only_rank;
  if (arguments.has("explain-rank")) {
    const int64_t rank = arguments.count("explain-rank", 0);
    if (rank >= ranks) refuse("--explain-rank is {}; it must be from 0 to {}", rank, ranks - 1);
    only_rank = static_cast<int>(rank);
  }
  options::Options options = options::read_run_file(arguments.operands[0], arguments.overrides);
  if (options.train.global_batch == 0)
    refuse("train.global_batch is missing; give the sequences in one step, such as 32");
  const hf::ModelSource model = open_config(options);
  options::warn_of_long_sequences(options.data.seq_len, model.config());
  const job::RankInfo& rank_info = runtime.job().rank_info();
  const plan::Cluster cluster =
      describe_cluster(arguments, options.train, ranks, rank_info.cores * rank_info.local_size);
  if (const std::vector<std::string> keys = plan::replaced_keys(options); !keys.empty()) {
    log_line(fmt::format("note: the plans replace the run file's {}; a key on the command line is held",
                         fmt::join(keys, ", ")));
  }

  model::LayerTraces traces(model.config());
  const plan::PlanRequest request{options, model.config(), traces, cluster, ranks};
  const std::vector<plan::Plan> plans = plan::find_plans(request, count);
  const Outline outline{arguments, request, count_steps(options),
                        model::count_parameters(model::list_parameters(model.config()))};
  if (arguments.has("json")) {
    Json list = Json::array();
    for (const plan::Plan& plan : plans) list.push(plan_as_json(outline, plan));
    fmt::print("{}\n", list.dump(2));
  } else {
    fmt::print("{}", plans_as_text(outline, plans));
  }
  if (arguments.has("explain") || only_rank)
    fmt::print(arguments.has("json") ? stderr : stdout, "\n{}", explain(request, plans.front(), only_rank));
  return 0;
}

}  // namespace

Command plan_command() {
  return {
      .name = "plan",
      .summary = "List the layouts that fit, best first, with their predicted memory and speed.",
      .examples = {"weft plan run.toml --ranks 32 --gpu h100",
                   "weft plan run.toml --ranks 32 --gpu h100 --parallel.pp=4 --explain"},
      .operands = {"RUN.toml"},
      .flags = {{"ranks", "N", "the ranks to plan for; required"},
                {"gpu", "NAME", "a card, such as a100, h100 or b200, or cpu for this machine",
                 plan::preset_names()},
                {"memory-gib", "GIB", "one rank's memory, in place of the preset's"},
                {"ranks-per-node", "N", "by default the card's usual node, or all the ranks of this machine"},
                {"link-gbs", "GB/S", "a rank's rate within a node, each way"},
                {"network-gbs", "GB/S", "a rank's rate between nodes, each way"},
                {"bench", "FILE", "take the rates from the output of weft bench --json"},
                {"constants", "JSON", "other constants for the time model"},
                {"top", "N", "the most layouts to list (default 10)"},
                {"explain", "", "print the ranks' places, shards and schedules in the best layout"},
                {"explain-rank", "R", "the same for one rank, unabridged"},
                {"json", "", "print a JSON list"}},
      .takes_overrides = true,
      .run = run_plan};
}

}  // namespace weft::cli
