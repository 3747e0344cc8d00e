#include <set>
#include <tuple>

#include "data/open_corpus.hpp"
#include "hf/model_source.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/metrics/metrics.hpp"
#include "io/records/raw_files.hpp"
#include "run/state/run_state.hpp"
#include "tools/inspect/inspect.hpp"

namespace weft::tools {
namespace {

void describe_model(const hf::ModelSource& model, Json& facts) {
  int64_t parameters = 0;
  for (const io::TensorInfo& tensor : model.weights()->tensors()) {
    if (!model.config_file.architecture.tensors.ignores(tensor.name)) parameters += tensor.size();
  }
  const model::DecoderConfig& config = model.config();
  facts.set("model_type", config.family)
      .set("parameters", parameters)
      .set("tensors", model.weights()->tensors().size())
      .set("layers", config.layers())
      .set("width", config.hidden_size)
      .set("heads", config.blocks.front().attention.heads)
      .set("kv_heads", config.blocks.front().attention.kv_heads)
      .set("vocab_size", config.vocab_size)
      .set("max_positions", config.max_positions)
      .set("has_tokenizer", model.own_tokenizer.files().contains("tokenizer.json"));
  if (const Json& adapter = model.stored_adapter(); !adapter.is_null())
    facts.set("lora_rank", adapter["r"])
        .set("lora_alpha", adapter["lora_alpha"])
        .set("lora_targets", adapter["target_modules"]);
}

void describe_checkpoint(const fs::path& folder, bool reads_all, Json& facts) {
  const hf::ModelSource model = hf::ModelSource::open(folder);
  const io::CheckpointReader& checkpoint = *model.checkpoint();
  reads_all ? checkpoint.check() : checkpoint.check_sizes();
  const run::RunState state = run::read_run_state(checkpoint);
  facts.set("checkpoint", folder.string())
      .set("step", checkpoint.step())
      .set("total_steps", state.total_steps)
      .set("precision", state.precision)
      .set("shards", checkpoint.shard_count());
  describe_model(model, facts);
  std::set<int64_t> trained;
  for (const io::Section& section : checkpoint.contents().sections) {
    if (section.name != io::kModelSection) trained.insert(section.tensors.begin(), section.tensors.end());
  }
  int64_t parameters = 0;
  for (const int64_t tensor : trained) parameters += checkpoint.contents().tensors[tensor].size();
  if (trained.size() < checkpoint.contents().tensors.size()) facts.set("trained", parameters);
  for (const auto& [fact, key, usual] : {std::tuple{"quantize", "model.quantize", ""},
                                         {"optimizer", "optimizer.kind", "adamw"},
                                         {"objective", "train.objective", "lm"}}) {
    const auto found = state.settings.find(key);
    if (found == state.settings.end() || !found->second.text.starts_with('"')) continue;
    if (const Json value = Json::parse(found->second.text, key); value != Json(usual)) facts.set(fact, value);
  }
  if (state.progress.best_step > 0)
    facts.set("best_step", state.progress.best_step).set("best_loss", state.progress.best_loss);
  if (reads_all) facts.set("check", "every byte is intact");
}

void describe_run(const fs::path& folder, Json& facts) {
  Json steps = Json::array();
  for (const io::SavedStep& saved : io::CheckpointFolder(folder).list()) steps.push(saved.step);
  facts.set("checkpoints", steps);
  io::for_each_metrics_row(folder / "metrics.jsonl", [&](const Json& row) {
    facts.set("last_step", row["step"]);
    for (const char* key : {"loss", "valid_loss", "tokens_per_s"}) {
      if (row.has(key) || row.has_null(key)) facts.set(key, row[key]);
    }
  });
}

void describe_tokens(const fs::path& path, Json& facts) {
  if (io::raw_format(path) && fs::exists(path)) {
    refuse("{} is raw text; to see it as it will be trained on, name it in a run file and inspect that",
           path.string());
  }
  data::open_corpus(path, {.vocab_size = INT32_MAX})->add_facts(facts);
}

}  // namespace

Json describe_path(const fs::path& path, bool checks) {
  Json facts = Json::object();
  const std::optional<fs::path> checkpoint = io::resolve_checkpoint(path);
  if (checks && !checkpoint) refuse("--check needs a checkpoint, and {} holds none", path.string());
  if (fs::exists(path / "metrics.jsonl")) {
    describe_run(path, facts.set("kind", "run"));
  } else if (checkpoint) {
    facts.set("kind", "checkpoint");
  } else if (fs::is_directory(path) && (fs::exists(path / "config.json") || !data::holds_token_files(path))) {
    describe_model(hf::ModelSource::open(path), facts.set("kind", "model"));
  } else {
    describe_tokens(path, facts.set("kind", "tokens"));
  }
  if (checkpoint) describe_checkpoint(*checkpoint, checks, facts);
  return facts;
}

}  // namespace weft::tools
