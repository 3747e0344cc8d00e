// Run files, JSON, config.json, and the logs of a run.
#include "base/error.hpp"
#include "hf/config_override.hpp"
#include "hf/families.hpp"
#include "io/files.hpp"
#include "io/metrics/metrics.hpp"
#include "options/run_file.hpp"
#include "run/state/launches.hpp"
#include "support/tiny_models.hpp"
#include "target.hpp"
#include "tools/report/report.hpp"

namespace weft::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRunFile = R"(# A comment.
[model]
config = "data\new\config.json"
override = { rope_theta = 8e6, rope_scaling = { factor = 2, type = "yarn" }, eos_token_id = [1, 2] }
[data]
train = [{ path = "a", weight = 0.4 }, { path = 'b/*.bin', weight = 6 }]
valid_fraction = 0.002
chat_template = "chatml"
seq_len = 64
skip = [[1, 2], "5-6,9", 11]
[train]
tokens = 10_000
precision = "bf16"
allow_changes = true
[parallel]
stage_layers = [3, 4]
)";

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines(1);
  for (const char letter : text) letter == '\n' ? void(lines.emplace_back()) : lines.back().push_back(letter);
  return lines;
}

void run_run_file(const Input& /*input*/, const fs::path& folder) {
  options::format_run_file(options::read_run_file(folder / "run.toml"));
}

void run_overrides(const Input& input, const fs::path& folder) {
  options::format_run_file(options::parse_run_file("", folder / "run.toml", lines_of(input.at("overrides"))));
}

void run_json(const Input& /*input*/, const fs::path& folder) {
  const Json json = io::read_json(folder / "x.json");
  try {
    Json::parse(json.dump(1), "the dump");
  } catch (const InputError& error) {
    fail("{}", error.what());
  }
  for (const Json& item : json.items()) item.as_int();
}

void run_config(const Input& input, const fs::path& folder) {
  Json config = io::read_json(folder / "config.json");
  if (input.contains("override")) {
    const Json changes = io::read_json(folder / "override");
    std::map<std::string, std::string> values;
    for (const std::string& key : changes.keys()) values[key] = changes[key].dump();
    config = hf::overridden_config(config, values);
  }
  hf::exported_config(config, hf::read_architecture(config), DType::bf16);
}

void run_metrics(const Input& /*input*/, const fs::path& folder) {
  io::for_each_metrics_row(folder / "metrics.jsonl", [](const Json& row) { row.get_int("step"); });
}

void run_report(const Input& input, const fs::path& folder) {
  std::vector<std::string> notes;
  tools::summarize_metrics(folder / "metrics.jsonl", notes).dump();
  run::read_launches(folder);
  if (input.contains("trace.json")) tools::summarize_trace(folder / "trace.json", notes).dump();
}

std::vector<Input> report_seeds() {
  return {
      {{"metrics.jsonl", R"({"step": 1, "loss": 2.5, "lr": null, "expert_load": [0.5, 0.5], "skipped": true}
             {"step": 2, "loss": 2, "expert_load": [1, 0], "valid_loss_by_source": {"a": 1.5}})"}},
      {{"launches.jsonl", R"({"format_version": 1, "time": 5, "after_step": 0, "windows_taken": 0, )"
                          R"("batches_skipped": 0, "layout": "dp=1", "device": "cpu", "settings": ""})"}},
      {{"trace.json", R"({"traceEvents": [
             {"ph": "M", "pid": 0, "args": {"name": "rank 0"}},
             {"ph": "X", "pid": 0, "cat": "wait", "name": "a", "ts": 2.0, "dur": 1.5},
             {"ph": "X", "pid": 0, "cat": "step", "name": "step 1", "ts": 1.0, "dur": 9.0}
             ]})"}}};
}

std::vector<Input> config_seeds() {
  std::vector<Input> seeds;
  for (const std::string& family : test::tiny_families()) {
    seeds.push_back({{"config.json", test::tiny_config(family, R"({"eos_token_id": [1, 2]})").dump()}});
  }
  for (const char* rope : {R"({"rope_theta": 500.0, "rope_scaling": {"rope_type": "llama3", "factor": 8.0,
             "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 16}})",
                           R"({"rope_parameters": {"rope_type": "yarn", "rope_theta": 10.0, "factor": 2.0,
             "beta_fast": 32, "beta_slow": 1, "mscale": 1, "mscale_all_dim": 1, "truncate": false}})",
                           R"({"rope_scaling": {"type": "linear", "factor": 2}, "hidden_act": "silu"})"}) {
    seeds.push_back(
        {{"config.json", test::tiny_config("llama", rope).dump()},
         {"override", R"({"rope_theta": 1e6, "rope_scaling.factor": 3, "max_position_embeddings": 99})"}});
  }
  return seeds;
}

}  // namespace

std::vector<Target> settings_targets() {
  return {
      {"run_file",
       run_run_file,
       {{{"run.toml", kRunFile}},
        {{"run.toml", options::format_run_file(options::parse_run_file(kRunFile, "/run.toml", {}))}}}},
      {"overrides",
       run_overrides,
       {{{"overrides", "train.steps=1e3\noptimizer.lr=.5\ndata.skip=1-3,7\nparallel.stage_layers=3,4"}},
        {{"overrides", "data.train=[{path=a.txt, weight=3}, {path=b\\c, weight=1}]\ntrain.out=\"x y\""}},
        {{"overrides", "data.valid=[\"a\", \"b\"]\ndata.shuffle=false\nmodel.from=owner/name"}},
        {{"overrides", "model.override.rope_scaling={\"factor\": 2, \"a\": [null]}\nmodel.override.b.c=x"}}}},
      {"json",
       run_json,
       {{{"x.json", "[1, -2, 3e4, 9007199254740993]"}},
        {{"x.json", "\xef\xbb\xbf[\r\n1.0]"}},
        {{"x.json", "\xff\xfe" + packed({'[', '1', ']'}, 2)}}}},
      {"config", run_config, config_seeds()},
      {"report", run_report, report_seeds()},
      {"metrics",
       run_metrics,
       {{{"metrics.jsonl",
          "{\"step\": 1, \"loss\": 2.5, \"by\": {\"a\\u00e9\": [null]}}\n\n{\"step\": 2}\r\n{\"st"}}}},
  };
}

}  // namespace weft::fuzz
