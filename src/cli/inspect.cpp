// weft inspect
#include "cli/command.hpp"

#include "base/log.hpp"
#include "base/strings.hpp"
#include "hf/hub_cache.hpp"
#include "io/checkpoint/checkpoint.hpp"
#include "io/files.hpp"
#include "io/records/folder_walk.hpp"
#include "options/run_file.hpp"
#include "options/typed_path.hpp"
#include "tools/inspect/inspect.hpp"

namespace weft::cli {
namespace {

std::string for_people(const Json& value) {
  if (value.is_string()) return value.as_string();
  if (value.is_int()) return format_count(value.as_int());
  return value.is_number() ? fmt::format("{:.6g}", value.as_double()) : value.dump();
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
    facts = tools::describe_path(path, arguments.has("check"));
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
      .examples = {"weft inspect runs/run --check", "weft inspect run.toml --step 1"},
      .operands = {"PATH"},
      .flags = {{"json", "", "print one JSON object"},
                {"step", "N", "print that step's sequences and loss mask, for a run folder or a run file"},
                {"check", "", "read every byte of the checkpoint, and exit 1 if it is damaged"}},
      .takes_overrides = true,
      .run = run_inspect};
}

}  // namespace weft::cli
