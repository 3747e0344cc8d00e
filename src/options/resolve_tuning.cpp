#include "options/resolve_tuning.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/strings.hpp"
#include "hf/adapter.hpp"
#include "hf/hub_cache.hpp"
#include "model/trace/layer_traces.hpp"

namespace weft::options {
namespace {

using Specs = std::vector<parallel::ParameterSpec>;

void check_companion_keys(const Options& options) {
  const Options::Lora& lora = options.lora;
  const auto needs = [](bool is_given, std::string_view key, bool has_use, std::string_view cause) {
    if (is_given && !has_use) refuse("{} is given, but it applies only {}; leave it out", key, cause);
  };
  for (const auto& [key, is_given] : {std::pair{"lora.rank", lora.rank > 0},
                                      {"lora.alpha", lora.alpha > 0},
                                      {"lora.rslora", lora.rslora},
                                      {"lora.targets", !lora.targets.empty()},
                                      {"lora.modules_to_save", !lora.modules_to_save.empty()}}) {
    needs(is_given, key, lora.from.empty(), "without lora.from, whose adapter_config.json decides it");
    needs(is_given, key, lora.is_on(), "with lora.rank");
  }
  needs(lora.dropout >= 0, "lora.dropout", lora.is_on(), "with lora.rank or lora.from");
  needs(options.model.router_bias_rate > 0, "model.router_bias_rate", !lora.is_on(),
        "without LoRA, since an adapter could not hold the biases");
  needs(options.dpo.beta > 0, "dpo.beta", options.train.objective == "dpo",
        R"(with train.objective = "dpo")");
  needs(options.train.z_loss > 0, "train.z_loss", options.train.objective == "lm",
        R"(with train.objective = "lm")");
  needs(options.optimizer.given_momentum >= 0, "optimizer.momentum", options.optimizer.kind == "muon",
        R"(with optimizer.kind = "muon")");
}

// The blocks' linear layers, by the shortest ends of their names that no expert has.
std::vector<std::string> default_targets(const model::DecoderConfig& model) {
  std::set<std::string> targets;
  const parallel::ParameterRegistry parameters = model::list_parameters(model);
  for (parallel::ParameterId id = 0; id < parameters.parameter_count(); ++id) {
    const parallel::ParameterSpec& spec = parameters.spec(id);
    if (spec.role != parallel::Role::hidden || spec.placement.expert_rank >= 0 ||
        !spec.name.starts_with(model.names.blocks))
      continue;
    const std::string module = spec.name.substr(0, spec.name.rfind('.'));
    targets.insert(module.substr(
        (model.experts() > 0 ? module.find('.', model.names.blocks.size() + 1) : module.rfind('.')) + 1));
  }
  return {targets.begin(), targets.end()};
}

model::LoraSpec fresh_lora(const Options::Lora& lora, const model::DecoderConfig& model) {
  const bool takes_all = lora.targets.empty() || lora.targets == std::vector<std::string>{"all-linear"};
  return {.rank = lora.rank,
          .alpha = lora.alpha > 0 ? lora.alpha : 2 * static_cast<double>(lora.rank),
          .rslora = lora.rslora,
          .targets = takes_all ? default_targets(model) : lora.targets,
          .modules_to_save = lora.modules_to_save};
}

// A run folder would move on, so its checkpoint is named. A model folder may have moved since the run began.
std::string base_of_adapter(const Options& options, const hf::ModelSource& model, bool continues) {
  if (!continues) return model.checkpoint() != nullptr ? model.path() : options.model.from;
  if (!options.model.from.empty() && fs::exists(options.model.from / "config.json"))
    return options.model.from;
  return model.stored_adapter().get_string("base_model_name_or_path", "");
}

// The first, the last, and some of the first block's.
std::string some_names(const Specs& specs, const std::string& prefix) {
  Specs shown;
  std::ranges::copy_if(specs, std::back_inserter(shown),
                       [](const parallel::ParameterSpec& spec) { return !spec.frozen; });
  if (shown.empty()) shown = specs;
  if (constexpr int kMostShown = 6; shown.size() > kMostShown)
    shown.erase(shown.begin() + kMostShown - 1, shown.end() - 1);
  std::string text;
  for (const parallel::ParameterSpec& spec : shown) text += "\n  " + prefix + spec.name;
  return text;
}

// PEFT passes over a name that a model lacks, so only the run file's must all match.
void check_lora(const model::LoraSpec& lora, const model::DecoderConfig& model, const Specs& specs,
                bool is_typed) {
  const std::string targets = is_typed ? "lora.targets" : "the adapter's target_modules";
  const auto is_adapted = [&](const std::string& module) {
    return std::ranges::count(specs, module + std::string(model::kLoraA), &parallel::ParameterSpec::name) > 0;
  };
  for (const std::string& entry : lora.targets) {
    bool matches = model.tied_head && model::is_named(model.names.head, entry);
    std::string unfit = matches ? model.names.head : "";
    for (const parallel::ParameterSpec& spec : specs) {
      const std::string module = spec.name.substr(0, spec.name.rfind('.'));
      if (!unfit.empty() || spec.role == parallel::Role::adapter || !model::is_named(module, entry)) continue;
      matches = true;
      if (!lora.saves(spec.name) && !is_adapted(module)) unfit = module;
    }
    if (!unfit.empty())
      refuse(
          "{} has \"{:.80}\", which names {}; weft adapts only {}, and lora.modules_to_save trains other "
          "modules whole",
          targets, entry, unfit, fmt::join(default_targets(model), ", "));
    if (!matches && is_typed)
      refuse("{} has \"{:.80}\", which names no module; use {}", targets, entry,
             list_choices(default_targets(model)));
  }
  const std::string head = model.names.head + ".weight", table = model.names.token_embedding + ".weight";
  if (model.tied_head && lora.saves(head) != lora.saves(table))
    refuse("the model ties {} to {}, so lora.modules_to_save must name both or neither", model.names.head,
           model.names.token_embedding);
  for (const std::string& entry : lora.modules_to_save) {
    if (!is_typed || model::lies_in(head, entry) ||
        std::ranges::any_of(
            specs, [&](const parallel::ParameterSpec& spec) { return model::lies_in(spec.name, entry); }))
      continue;
    refuse(
        "lora.modules_to_save has \"{:.80}\", which names no module; use the end of a name, such as {} or {}",
        entry, model.names.head, model.final_norm.name);
  }
}

void check_starting_adapter(const io::TensorSource& adapter, const model::LoraSpec& lora, const Specs& specs,
                            const std::string& origin) {
  std::set<std::string> wanted;
  for (const parallel::ParameterSpec& spec : specs) {
    if (spec.role != parallel::Role::adapter && !lora.saves(spec.name)) continue;
    const io::TensorInfo* found = adapter.find(*wanted.insert(spec.name).first);
    if (found == nullptr)
      refuse("{} lacks {}{}; is it an adapter for this model?", origin, model::kAdapterPrefix, spec.name);
    if (found->shape != spec.shape)
      refuse("{}: {} is {}, but this model needs {}{}", origin, spec.name, fmt::join(found->shape, " x "),
             fmt::join(spec.shape, " x "),
             spec.role == parallel::Role::embedding
                 ? "; if it has new tokens, list them in data.special_tokens"
                 : "");
  }
  for (const io::TensorInfo& tensor : adapter.tensors()) {
    if (!wanted.contains(tensor.name))
      refuse("{} holds {}, for which this model and that config have no place", origin, tensor.name);
  }
}

void check_what_is_trained(const Options& options, const model::DecoderConfig& model, const Specs& specs) {
  const std::string prefix = model.tuning.glob_prefix();
  const auto check_glob = [&](std::string_view key, const std::string& glob, bool among_trained) {
    if (std::ranges::any_of(specs, [&](const parallel::ParameterSpec& spec) {
          return !(among_trained && spec.frozen) && matches_glob(prefix + spec.name, glob);
        }))
      return;
    refuse("{} has \"{:.80}\", which matches no tensor{}. A glob must match a whole name, such as:{}", key,
           glob, among_trained ? " that is trained" : "", some_names(specs, prefix));
  };
  for (const std::string& glob : options.train.freeze) check_glob("train.freeze", glob, false);
  for (const optim::ParameterGroup& group : options.optimizer.groups)
    check_glob("optimizer.groups", group.match, true);
  if (std::ranges::all_of(specs, &parallel::ParameterSpec::frozen))
    refuse(
        "every tensor is frozen, so there is nothing to train; narrow train.freeze, or check the LoRA "
        "targets");
  if (model.tuning.nf4 && std::ranges::none_of(specs, &parallel::ParameterSpec::nf4))
    refuse(
        "model.quantize is for the blocks' frozen matrices, but none is frozen; give lora.rank or "
        "train.freeze");
  if (options.data.special_tokens.empty() || !specs.front().frozen) return;
  refuse("data.special_tokens is given, but the embedding is frozen and could not learn them; {}",
         model.tuning.lora ? fmt::format(R"(add "{}" and "{}" to lora.modules_to_save)",
                                         model.names.token_embedding, model.names.head)
                           : "narrow train.freeze");
}

}  // namespace

void apply_tuning(const Options& options, hf::ModelSource& model, bool keeps_adapter) {
  check_companion_keys(options);
  model::DecoderConfig& config = model.config_file.architecture.decoder;
  if (options.model.router_bias_rate > 0 && (config.moe() == nullptr || config.moe()->choice_bias.empty()))
    refuse("model.router_bias_rate is given, but a {} model has no e_score_correction_bias; leave it out",
           config.family);
  model::Tuning& tuning =
      config.tuning = {.freeze = options.train.freeze, .nf4 = options.model.quantize == "nf4"};
  const bool continues = keeps_adapter && model.checkpoint() != nullptr;
  if (continues && options.lora.is_on() == model.stored_adapter().is_null()) {
    refuse(
        "{} is {} LoRA run, and this one {}; a run cannot change that, so start a new one with it as "
        "model.from",
        model.path().string(), options.lora.is_on() ? "no" : "a", options.lora.is_on() ? "is one" : "is not");
  }
  if (options.lora.is_on()) {
    model.adapter_base = base_of_adapter(options, model, continues);
    if (continues) {
      tuning.lora = hf::read_adapter_config(model.stored_adapter());
    } else if (options.lora.from.empty()) {
      tuning.lora = fresh_lora(options.lora, config);
    } else {
      const fs::path folder = hf::locate(options.lora.from, hf::HubPart::adapter);
      if (!fs::exists(folder / hf::kAdapterConfigFile))
        refuse("lora.from is {}, which has no {}; give a PEFT folder, such as weft export --adapter writes",
               folder.string(), hf::kAdapterConfigFile);
      tuning.lora = hf::read_adapter_config(io::read_json(folder / hf::kAdapterConfigFile));
      model.starting_adapter = hf::open_adapter_tensors(folder, config);
    }
    if (options.lora.dropout >= 0 || options.lora.from.empty())
      tuning.lora->dropout = std::max(0.0, options.lora.dropout);
  }
  if (!tuning.freezes_any() && !tuning.nf4 && options.optimizer.groups.empty()) return;

  const parallel::ParameterRegistry parameters = model::list_parameters(config);
  Specs specs(parameters.parameter_count());
  for (parallel::ParameterId id = 0; id < parameters.parameter_count(); ++id) specs[id] = parameters.spec(id);
  if (tuning.lora) check_lora(*tuning.lora, config, specs, !continues && options.lora.from.empty());
  if (model.starting_adapter)
    check_starting_adapter(*model.starting_adapter, *tuning.lora, specs, options.lora.from);
  check_what_is_trained(options, config, specs);
}

Options without_tuning(Options options) {
  options.lora = {};
  options.model.quantize.clear();
  options.train.freeze.clear();
  options.optimizer.groups.clear();
  return options;
}

}  // namespace weft::options
