// weft inspect
#include "cli/command.hpp"

#include "base/strings.hpp"
#include "data/open_corpus.hpp"
#include "engine/state_transfer.hpp"
#include "hf/hub_cache.hpp"
#include "hf/model_source.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/files.hpp"
#include "io/metrics/metrics.hpp"
#include "io/records/folder_walk.hpp"
#include "io/records/raw_files.hpp"
#include "options/run_file.hpp"
#include "options/typed_path.hpp"
#include "run/state/run_state.hpp"
#include "tools/inspect/step_sequences.hpp"

namespace weft::cli {
namespace {

namespace fs = std::filesystem;

void describe_model(const hf::ModelSource& model, Json& facts) {
  int64_t parameters = 0;
  for (const io::TensorInfo& tensor : model.weights()->tensors()) {
    if (!engine::is_buffer(tensor.name)) parameters += tensor.size();
  }
  const model::DecoderConfig& config = model.config();
  facts.set("model_type", config.family)
      .set("parameters", parameters)
      .set("tensors", model.weights()->tensors().size());
  facts.set("layers", config.layers())
      .set("width", config.hidden_size)
      .set("heads", config.blocks.front().attention.heads);
  facts.set("kv_heads", config.blocks.front().attention.kv_heads)
      .set("vocab_size", config.vocab_size)
      .set("max_positions", config.max_positions);
  facts.set("has_tokenizer", model.tokenizer_files().contains("tokenizer.json"));
}

void describe_checkpoint(const fs::path& folder, bool reads_all, Json& facts) {
  const hf::ModelSource model = hf::ModelSource::open(folder);
  const io::CheckpointReader& checkpoint = *model.checkpoint();
  reads_all ? checkpoint.check() : checkpoint.check_sizes();
  const run::RunState state = run::read_run_state(checkpoint);
  facts.set("checkpoint", folder.string())
      .set("step", checkpoint.step())
      .set("total_steps", state.total_steps);
  facts.set("precision", state.precision).set("shards", checkpoint.shard_count());
  describe_model(model, facts);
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

Json describe(const fs::path& path, bool checks) {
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

std::string for_people(const Json& value) {
  if (value.is_string()) return value.as_string();
  if (value.is_int()) return format_count(value.as_int());
  return value.is_number() ? fmt::format("{:.6g}", value.as_double()) : value.dump();
}

// Control characters are spelled out, so that the data cannot steer the terminal.
std::string printable(const std::string& text) {
  std::string shown;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const bool is_c1 = byte == 0xc2 && (static_cast<unsigned char>(text[at + 1]) & 0xe0) == 0x80;
    if (is_c1) {
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[++at]));
    } else if ((byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7f) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += text[at];
    }
  }
  return shown;
}

void print_step(const Json& step) {
  fmt::print(
      "step {0} takes batch {1} of the original order, which data.skip={1} passes over. Loss tokens are in "
      "⟦ ⟧.\n",
      step.get_int("step"), step.get_int("batch"));
  int64_t number = 0;
  for (const Json& sequence : step["windows"].items()) {
    fmt::print("\n== sequence {}: {}\n", ++number, printable(sequence.get_string("source")));
    for (const Json& span : sequence["spans"].items()) {
      const bool scored = span.get_bool("scored");
      fmt::print("{}{}{}", scored ? "⟦" : "", printable(span.get_string("text")), scored ? "⟧" : "");
    }
    fmt::print("\n");
  }
}

int run_inspect(const Arguments& arguments, Runtime& /*runtime*/) {
  const fs::path path = arguments.operands[0];
  const bool is_run_file =
      path.extension() == ".toml" || (arguments.has("step") && fs::is_regular_file(path));
  if (!is_run_file) io::refuse_broken_link(path);
  if (std::error_code error; !is_run_file && fs::status(path, error).type() == fs::file_type::not_found &&
                             !options::names_something(path) && !io::is_glob(path) && path != "synthetic") {
    hf::refuse_missing(path, "give a run folder or a checkpoint, or a model, a run file or a token file");
  }
  if (!is_run_file && !arguments.overrides.empty())
    refuse("settings can be given only with a run file, and {} is none", path.string());
  if (arguments.has("step") || is_run_file) {
    if (arguments.has("check"))
      refuse("--check is for a checkpoint, and goes with neither --step nor a run file");
    const int64_t number = arguments.count("step", 1);
    const Json step =
        is_run_file ? tools::describe_planned_step(options::read_run_file(path, arguments.overrides), number)
                    : tools::describe_step(path, number);
    arguments.has("json") ? fmt::print("{}\n", step.dump()) : print_step(step);
    return 0;
  }
  Json facts;
  try {
    facts = describe(path, arguments.has("check"));
  } catch (const io::DamagedCheckpoint& damage) {
    if (!arguments.has("check")) throw;
    fail("{}", damage.what());  // Finding damage is the check's result, not bad input.
  }
  if (arguments.has("json")) {
    fmt::print("{}\n", facts.dump());
  } else {
    for (const std::string& key : facts.keys())
      fmt::print("{:<15}{}\n", key, printable(for_people(facts[key])));
  }
  return 0;
}

}  // namespace

Command inspect_command() {
  return {
      .name = "inspect",
      .summary = "Describe a run folder, checkpoint, model or token file, or show a step's data.",
      .operands = {"PATH"},
      .flags = {{"json", "", "print one JSON object"},
                {"step", "N", "print that step's sequences and loss mask, for a run folder or a run file"},
                {"check", "", "read every byte of the checkpoint, and exit 1 if it is damaged"}},
      .takes_overrides = true,
      .run = run_inspect};
}

}  // namespace weft::cli
