#include "run/state/resume.hpp"

#include <algorithm>
#include <set>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"

namespace weft::run {
namespace {

constexpr const char* kNotGiven = "not given";
// No key of the run file. It stands among the settings of a run for as long as that reads the first ids.
constexpr const char* kFirstRules = "data.first_rules";

// Nor is this one, of exact runs.
constexpr const char* kProcessor = "the processor";

bool is_exact_key(std::string_view key) {
  return key == kProcessor || std::ranges::count(options::kExactKeys, key) > 0;
}

// What the order depends on, apart from the paths.
std::string identity_of(const std::vector<options::DataSource>& sources, const data::Dataset& data) {
  if (sources.size() == 1) return data.sources()[0].sequences.corpus().identity();
  std::vector<double> weights(sources.size());
  std::ranges::transform(sources, weights.begin(), &options::DataSource::weight);
  const std::vector<int64_t> shares =
      data.is_weighted() ? data::whole_shares(weights) : std::vector<int64_t>(sources.size());
  Digest digest;
  for (size_t i = 0; i < sources.size(); ++i)
    digest.add(fmt::format("{} x {};", shares[i], data.sources()[i].sequences.corpus().identity()));
  return digest.hex();
}

void check_shape(const hf::ModelSource& saved, const hf::ModelSource& named) {
  const std::string &then = saved.config_file.architecture.shape, &now = named.config_file.architecture.shape;
  if (then == now) return;
  refuse("the model's shape can never change within a run; use a new train.out.\n  {}: {}\n  {}: {}",
         saved.path().string(), then, named.path().string(), now);
}

Settings settings_of(options::Options options) {
  Settings settings;
  for (const options::Option& option : options::option_table(options)) {
    if (option.on_resume.is_kept || (options.train.exact && is_exact_key(option.key)))
      settings[std::string(option.key)] = {option.given() ? option.text() : kNotGiven};
  }
  return settings;
}

void add_config_changes(const Json& before, const Json& after, std::vector<Change>& changes) {
  std::set<std::string> keys;
  for (const Json* config : {&before, &after}) {
    for (const std::string& key : config->keys()) keys.insert(key);
  }
  for (const std::string& key : keys) {
    if (before[key] != after[key])
      changes.push_back({"model.config: " + key, before[key].dump(), after[key].dump()});
  }
}

// A resume reads only the newest checkpoint, so not even train.allow_changes would go back.
void refuse_own_earlier_checkpoint(const options::Options& options, const io::CheckpointReader& newest) {
  const std::filesystem::path& from = options.model.from;
  const std::optional<std::filesystem::path> named = io::resolve_checkpoint(from);
  std::error_code absent;
  if (!named || std::filesystem::equivalent(*named, newest.folder(), absent) ||
      !std::filesystem::equivalent(*named / "..", io::CheckpointFolder(options.train.out).root(), absent))
    return;
  refuse(
      "model.from is a checkpoint of this very run, which would go on from step {2} whatever model.from "
      "says. To go back, leave model.from as it was and run:\n  weft rewind {0} --to {1}\nTo branch from "
      "there, give a "
      "new train.out.",
      options.train.out.string(), io::CheckpointReader(*named).step(), newest.step());
}

}  // namespace

std::string processor_in(std::string_view device) {
  device.remove_prefix(device.find('(') + 1);
  return std::string(device.substr(0, device.find(',')));
}

Settings result_settings(const options::Options& options, const data::Dataset& training_data,
                         std::string_view device) {
  Settings settings = settings_of(options);
  if (options.train.exact) settings[kProcessor] = {processor_in(device)};
  // Where these do nothing, they may change.
  for (const char* key : {"parallel.tp_mode", "parallel.tp_plan"}) {
    if (options.parallel.tp == 1) settings.erase(key);
  }
  for (const char* key : {"train.gemm", "optimizer.offload"}) {
    if (options.train.device == "cpu") settings.erase(key);
  }
  // The data is known by its tokens, which also speak for the tokenizer. The model may move with the run
  // folder.
  settings["data.train"].identity = identity_of(options.data.train, training_data);
  if (!options.data.chat_template.empty())
    settings["data.chat_template"].identity = settings["data.train"].identity;
  settings.erase("data.tokenizer");
  settings["model.from"].identity = options.model.from.lexically_relative(options.train.out);
  if (!options.lora.from.empty())
    settings["lora.from"].identity = options.lora.from.lexically_relative(options.train.out);
  if (!options.model.config.empty()) settings["model.config"].identity = "compared key by key";
  if (std::ranges::any_of(training_data.sources(),
                          [](const auto& source) { return source.sequences.corpus().has_first_rules(); })) {
    settings[kFirstRules] = {"true"};
  }
  return settings;
}

bool shapes_adapter(std::string_view key) { return key.starts_with("lora.") && key != "lora.dropout"; }

// data.too_long came with the second rules.
bool has_first_rules(const Settings& settings) {
  return !settings.contains("data.too_long") || settings.contains(kFirstRules);
}

std::vector<Change> changed_settings(const Settings& before, const Settings& after) {
  // A key that the checkpoint lacks came with a later release, and its default is what that run did.
  const Settings defaults = settings_of({});
  std::vector<Change> changes;
  for (const auto& [key, now] : after) {
    if (key == kFirstRules || (is_exact_key(key) && !before.contains(key))) continue;
    const Setting& then = before.contains(key) ? before.at(key) : defaults.at(key);
    const bool same_thing = !now.identity.empty() && now.identity == then.identity;
    // The name of a folder that has been deleted since reads as a Hub name.
    const bool same_origin = (key == "model.from" || key == "lora.from") &&
                             then.text.ends_with(fmt::format("/{}", now.text.substr(1)));
    if (same_thing || same_origin || (now.text == then.text && key != "data.train")) continue;
    const char* edited =
        now.text.starts_with('[') ? "other tokens in those files" : "other tokens in that file";
    changes.push_back({key, then.text, now.text == then.text ? edited : now.text});
  }
  return changes;
}

std::vector<Change> accept_changes(const options::Options& options, const Settings& now,
                                   hf::ModelSource& saved) {
  const Settings then = read_run_state(*saved.checkpoint()).settings;
  std::vector<Change> changes = changed_settings(then, now);
  for (const auto& [key, before, after] : changes) {
    if (shapes_adapter(key) || key == "model.quantize" || key == "optimizer.kind" ||
        key == "train.objective" || key == "data.special_tokens")
      refuse(
          "{} was {} and is now {}, but it can never change within a run; start a new one, with this as "
          "model.from if you wish",
          key, before, after);
  }
  if (!options.model.config.empty()) {
    hf::ModelSource named = hf::ModelSource::from_config(options.model.config);
    if (!options.data.special_tokens.empty())
      named.config_file =
          hf::ModelConfig(hf::with_vocab_size(named.config_file.json, saved.config().vocab_size));
    check_shape(saved, named);
    add_config_changes(saved.config_file.base, named.config_file.json, changes);
    const model::Tuning tuning = saved.config().tuning;
    saved.config_file = hf::ModelConfig(named.config_file.json, saved.config_file.overrides);
    saved.config_file.architecture.decoder.tuning = tuning;
  }
  if (changes.empty()) return changes;
  const bool has_new_origin =
      !options.model.from.empty() && std::ranges::count(changes, "model.from", &Change::key) > 0;
  if (has_new_origin) refuse_own_earlier_checkpoint(options, *saved.checkpoint());
  if (!options.train.allow_changes) {
    std::string list;
    for (const auto& [key, before, after] : changes)
      list += fmt::format("\n  {} was {} and is now {}", key, before, after);
    if (std::ranges::any_of(changes, is_exact_key, &Change::key)) {
      list +=
          "\nWith train.exact, whatever changes the rounding is part of the run. dp, pp, ZeRO and the "
          "threads are free.";
    }
    if (has_first_rules(then) && std::ranges::count(changes, "data.train", &Change::key) > 0) {
      list +=
          "\nIf the data is unchanged: the tokens that an earlier release cached for this run are gone, and "
          "this release reads the data by corrected rules.";
    }
    refuse(
        "{} holds a run with other settings:{}\nGive a new train.out to start afresh, or "
        "train.allow_changes=true to go on with the new values.{}",
        options.train.out.string(), list,
        has_new_origin
            ? " The weights would still be the run's newest; weft rewind goes back to earlier ones."
            : "");
  }
  if (has_new_origin) check_shape(saved, hf::ModelSource::open(options.model.from));
  return changes;
}

}  // namespace weft::run
