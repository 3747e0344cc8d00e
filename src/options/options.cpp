#include "options/options.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.hpp"
#include "base/strings.hpp"
#include "hf/adapter.hpp"
#include "options/toml_document.hpp"

namespace weft::options {
namespace {

constexpr double kAboveZero = std::numeric_limits<double>::min();
constexpr double kBelowOne = 1 - 1e-12;
constexpr double kMostTokens = 1 << 30;

Json json_of_sources(const std::vector<DataSource>& sources) {
  if (sources.size() == 1 && sources[0].weight == 0) return sources[0].path.string();
  Json list = Json::array();
  for (const auto& [path, weight] : sources)
    list.push(weight > 0 ? Json::object().set("path", path.string()).set("weight", weight) : path.string());
  return list;
}

Json json_of_groups(const std::vector<optim::ParameterGroup>& groups) {
  Json list = Json::array();
  for (const auto& [match, lr_scale, weight_decay] : groups) {
    Json group = Json::object().set("match", match).set("lr_scale", lr_scale);
    list.push(weight_decay ? group.set("weight_decay", *weight_decay) : group);
  }
  return list;
}

std::string meaning_of(const Option& option) {
  const bool has_only_choices = std::holds_alternative<std::string*>(option.value) && !option.or_path;
  return std::string(option.help) + (has_only_choices ? " One of " + list_choices(option.choices) + "." : "");
}

std::string default_of(const Option& fresh) {
  return fresh.given() ? fresh.text() : std::string(fresh.when_absent);
}

}  // namespace

std::vector<Option> option_table_with_aliases(Options& options) {
  auto& [model, lora, data, train, dpo, optimizer, schedule, loss_scale, parallel, checkpoint, monitor] =
      options;
  // clang-format off
  return {
      {.key = "model.from", .on_resume = kKept, .value = &model.from,
       .help = "A Hugging Face model or PEFT folder, or another run's folder or checkpoint, to start from. It is only read.",
       .may_be_on_hub = true},
      {.key = "model.config", .on_resume = kKept, .value = &model.config,
       .help = "A Hugging Face `config.json`, for fresh weights. Give this or `model.from`.", .may_be_on_hub = true},
      {.key = "model.carry", .on_resume = kKept, .value = &model.carry,
       .help = "What comes from another run. `optimizer` adds the moments, `all` also the step and the data position.",
       .choices = {"weights", "optimizer", "all"}},
      {"model.override", kKept, &model.override,
       "Config values to replace, as in `model.override.rope_theta = 1e6`. They may change no tensor's shape."},
      {.key = "model.quantize", .on_resume = kKept, .value = &model.quantize,
       .help = "Keep the blocks' frozen matrices in 4 bits.", .choices = {"nf4"}},
      {"model.router_bias_rate", kKept, &model.router_bias_rate,
       "For pre-training DeepSeek or GLM: after each step, move each expert's `e_score_correction_bias` by this much towards an even load.", 0, 1},

      {"lora.rank", kKept, &lora.rank, "Train LoRA adapters of this rank, and freeze the model.", 1, hf::kMostLoraRank},
      {"lora.alpha", kKept, &lora.alpha, "An adapter's term is multiplied by alpha / rank.", kAboveZero, 1e9, {},
       "twice the rank"},
      {"lora.rslora", kKept, &lora.rslora, "Multiply by alpha / sqrt(rank) instead."},
      {"lora.dropout", kKept, &lora.dropout, "Of an adapter's input.", 0, kBelowOne, {}, "0, or that of `lora.from`"},
      {.key = "lora.targets", .on_resume = kKept, .value = &lora.targets,
       .help = "The ends of the names of the linear layers to adapt, such as `q_proj`.",
       .when_absent = "all of the blocks' but the experts"},
      {"lora.modules_to_save", kKept, &lora.modules_to_save, "Modules that are trained whole, such as `lm_head`."},
      {.key = "lora.from", .on_resume = kKept, .value = &lora.from,
       .help = "A PEFT folder to start from, in place of `lora.rank`. It is only read.", .may_be_on_hub = true},

      {.key = "data.train", .on_resume = kKept, .value = &data.train,
       .help = "A token file, raw text, a folder, a glob, `synthetic` for random ids, or a list of `{path, weight}` to mix.",
       .choices = {"synthetic"}},
      {.key = "data.valid", .on_resume = kFree, .value = &data.valid, .help = "The same, for validation.",
       .choices = {"synthetic"}},
      {"data.valid_fraction", kKept, &data.valid_fraction,
       "Instead of `data.valid`: hold out this share of each training source's documents.", 0, kBelowOne},
      {.key = "data.tokenizer", .on_resume = kKept, .value = &data.tokenizer,
       .help = "A `tokenizer.json` or its folder, or `bytes`.", .choices = {"bytes"}, .when_absent = "the model's",
       .may_be_on_hub = true},
      {.key = "data.chat_template", .on_resume = kKept, .value = &data.chat_template,
       .help = "How conversations become text: `chatml`, `qwen3`, `llama3`, `mistral`, or a template's file.",
       .choices = {"chatml", "qwen3", "llama3", "mistral"}, .when_absent = "the model's", .or_path = true},
      {"data.columns", kKept, &data.columns,
       "The data's names for weft's columns, as in `{prompt = \"question\", completion = \"answer\"}`."},
      {.key = "data.bad_records", .on_resume = kKept, .value = &data.bad_records,
       .help = "What a record that cannot be read does. `skip` counts it and goes on.", .choices = {"stop", "skip"}},
      {.key = "data.too_long", .on_resume = kKept, .value = &data.too_long,
       .help = "What becomes of a conversation with more tokens than `data.seq_len`.", .choices = {"drop", "truncate"}},
      {"data.seq_len", kKept, &data.seq_len, "The tokens in one sequence.", 1, kMostTokens},
      {.key = "data.attention", .on_resume = kKept, .value = &data.attention,
       .help = "`document` keeps the documents of a sequence apart.", .choices = {"causal", "document"}},
      {"data.shuffle", kKept, &data.shuffle, "Take each epoch's sequences in a new random order."},
      {"data.min_length", kKept, &data.min_length, "Documents with fewer tokens are dropped."},
      {"data.skip", kKept, &data.skip,
       "Ranges of steps in the original order, such as `[[100, 120]]` or `100-120`, whose batches are passed over.", 1},
      {"data.special_tokens", kKept, &data.special_tokens, "Tokens to add to the tokenizer. The model's vocabulary grows to fit."},

      {.key = "train.out", .on_resume = kFree, .value = &train.out, .help = "The run folder.",
       .when_absent = "runs/ and the run file's name"},
      {"train.steps", kKept, &train.steps, "The length of the run.", 1},
      {"train.epochs", kFree, &train.epochs, "The length in passes over the data instead, rounded up to a step.", kAboveZero},
      {"train.tokens", kFree, &train.tokens, "The length in tokens instead, rounded up to a step.", 1, 1e18},
      {"train.global_batch", kKept, &train.global_batch, "The sequences in one step, over all ranks.", 1, 1 << 24},
      {.key = "train.micro_batch", .on_resume = kFree, .value = &train.micro_batch,
       .help = "The most sequences in one forward pass.", .least = 1, .when_absent = "from the device and `data.seq_len`"},
      {.key = "train.objective", .on_resume = kKept, .value = &train.objective,
       .help = "The next token's cross entropy, or DPO, for which a sequence is a pair of answers.", .choices = {"lm", "dpo"}},
      {"train.z_loss", kKept, &train.z_loss, "The coefficient of the mean squared logsumexp of the logits.", 0, 1e6},
      {"train.freeze", kKept, &train.freeze, "Globs, such as `model.layers.0.*`, for the tensors that get no update."},
      {.key = "train.precision", .on_resume = kKept, .value = &train.precision,
       .help = "The type of weights and activations. Master weights, moments and gradients are always fp32. `fp8` is bf16 with the blocks' GEMMs in e4m3.",
       .choices = {"fp32", "bf16", "fp16", "fp8"}, .when_absent = "fp32 on a CPU, bf16 on a GPU"},
      {.key = "train.device", .on_resume = kFree, .value = &train.device, .help = "Where to compute.",
       .choices = {"auto", "cpu", "cuda"}},
      {.key = "train.gemm", .on_resume = kFree, .value = &train.gemm,
       .help = "Whose GEMM runs on a GPU; auto is weft on Hopper in 16 bits, else cublas.",
       .choices = {"auto", "weft", "cublas"}},
      {"train.deterministic", kFree, &train.deterministic,
       "Holds NCCL to its ring algorithm, so that a run on several GPUs repeats its bits."},
      {"train.exact", kKept, &train.exact,
       "Gives the same bits for any dp, pp, ZeRO stage and thread count, by summing gradients in fixed point."},
      {.key = "train.recompute", .on_resume = kFree, .value = &train.recompute,
       .help = "Saves memory. `selective` recomputes norms and MLP activations; `full` keeps only each layer's input.",
       .choices = {"none", "selective", "full"}},
      {"train.seed", kKept, &train.seed, "Decides fresh weights, the data's order and dropout.", 0, 1e19},
      {.key = "train.threads", .on_resume = kFree, .value = &train.threads, .help = "CPU threads on each rank.", .least = 1,
       .most = 1024, .when_absent = "the rank's share of the cores"},
      {"train.stop_after", kFree, &train.stop_after, "Save and exit after this step. The schedule still spans the whole run.",
       1},
      {.key = "train.eval_every", .on_resume = kFree, .value = &train.eval_every, .help = "Steps between validations.",
       .least = 1, .when_absent = "only at the end"},
      {"train.eval_at_start", kFree, &train.eval_at_start, "Validate before step 1 too."},
      {.key = "train.eval_windows", .on_resume = kFree, .value = &train.eval_windows,
       .help = "The most sequences in one validation.", .least = 1, .when_absent = "all"},
      {"train.allow_changes", kFree, &train.allow_changes, "Resume although a setting that affects the result has changed."},
      {"train.timeout_s", kFree, &train.timeout_s, "The longest wait without progress before the job ends itself.",
       kAboveZero, 1e9},
      {"train.max_bad_steps", kFree, &train.max_bad_steps,
       "A step whose loss or gradient is not finite makes no update. More than this many in a row end the run."},

      {"dpo.beta", kKept, &dpo.beta, "The scale of DPO's margin. A larger one holds the model nearer to its start.", kAboveZero,
       1e6, {}, "0.1"},

      {.key = "optimizer.kind", .on_resume = kKept, .value = &optimizer.kind,
       .help = "Muon takes the blocks' matrices, and leaves the other tensors to AdamW.", .choices = {"adamw", "muon"}},
      {"optimizer.lr", kKept, &optimizer.lr, "The peak learning rate."},
      {"optimizer.beta1", kKept, &optimizer.beta1, "The decay of the first moment.", 0, kBelowOne},
      {"optimizer.beta2", kKept, &optimizer.beta2, "The decay of the second moment.", 0, kBelowOne},
      {"optimizer.eps", kKept, &optimizer.eps, "Added to the root of the second moment.", 1e-37},
      {"optimizer.weight_decay", kKept, &optimizer.weight_decay, "Applies to matrices, embeddings included."},
      {"optimizer.clip_grad_norm", kKept, &optimizer.clip_grad_norm, "The largest global gradient norm; 0 for no clipping."},
      {"optimizer.beta2_c", kKept, &optimizer.beta2_c, "Update t uses max(beta2, 1 - t^-c).", 0, 1},
      {"optimizer.momentum", kKept, &optimizer.given_momentum, "The decay of Muon's momentum.", 0, kBelowOne, {}, "0.95"},
      {"optimizer.groups", kKept, &optimizer.groups,
       "A list of `{match, lr_scale, weight_decay}`. The first whose glob matches a tensor applies to it."},
      {"optimizer.offload", kFree, &optimizer.offload,
       "Keep a GPU's master weights and optimizer state in host memory, where a CPU's always are."},

      {.key = "schedule.decay", .on_resume = kKept, .value = &schedule.decay,
       .help = "How the learning rate falls after the warm-up. `wsd` stays level, then falls in a line.",
       .choices = {"cosine", "linear", "wsd", "constant"}},
      {"schedule.warmup_steps", kKept, &schedule.warmup_steps, "Steps in which the rate rises in a line to `optimizer.lr`."},
      {"schedule.warmup_ratio", kFree, &schedule.warmup_ratio, "The same as a share of the run, rounded up to a step.", 0, 1},
      {"schedule.init_steps", kKept, &schedule.init_steps, "Steps at a rate of 0 before the warm-up."},
      {"schedule.min_lr", kKept, &schedule.min_lr, "The rate that the decay heads for."},
      {.key = "schedule.decay_steps", .on_resume = kKept, .value = &schedule.decay_steps,
       .help = "The length of `wsd`'s fall.", .when_absent = "a tenth of the run"},

      {"loss_scale.init", kKept, &loss_scale.init,
       "The first loss scale. Scaling is on in fp16, and in bf16 if a key is given.", 1e-30, 1e30, {}, "65536"},
      {"loss_scale.growth", kKept, &loss_scale.growth, "What the scale grows by.", 1, 1e6, {}, "2"},
      {"loss_scale.backoff", kKept, &loss_scale.backoff, "What it shrinks by.", kAboveZero, kBelowOne, {}, "0.5"},
      {"loss_scale.interval", kKept, &loss_scale.interval, "Good steps in a row before it grows.", 1, 1e15, {}, "1000"},
      {"loss_scale.hysteresis", kKept, &loss_scale.hysteresis, "Overflows since it last grew before it shrinks.", 1, 1000, {},
       "2"},
      {"loss_scale.min", kKept, &loss_scale.min, "The lowest scale. An overflow there is a bad step.", 1e-30, 1e30, {}, "1"},
      {"loss_scale.max", kKept, &loss_scale.max, "The highest scale.", 1e-30, 1e30, {}, "16777216"},

      {"parallel.auto", kFree, &parallel.automatic,
       "Take the best layout of `weft plan` for the ranks at hand. Only keys on the command line are held."},
      {.key = "parallel.dp", .on_resume = kFree, .value = &parallel.dp,
       .help = "Data-parallel size. If given, it is checked.", .least = 1, .most = 1 << 24,
       .when_absent = "the ranks that are left"},
      {"parallel.tp", kFree, &parallel.tp, "Tensor-parallel size.", 1, 1 << 24},
      {"parallel.tp_mode", kFree, &parallel.tp_mode,
       "With `reduce_scatter`, tensor ranks also split the tokens between layers.", 0, 0, {"all_reduce", "reduce_scatter"}},
      {"parallel.tp_plan", kFree, &parallel.tp_plan, "How weights are split over tensor ranks.", 0, 0,
       {"megatron", "column", "row", "mixed"}},
      {"parallel.sp", kFree, &parallel.cp,
       "Context-parallel size, as in Megatron: the ranks of an attention ring. Megatron's sequence parallelism is "
       "`parallel.tp_mode = reduce_scatter`.", 1, 1 << 24},
      {.key = "parallel.cp", .on_resume = kFree, .value = &parallel.cp, .help = "Another name of `parallel.sp`.",
       .least = 1, .most = 1 << 24, .alias_of = "parallel.sp"},
      {"parallel.ulysses", kFree, &parallel.ulysses,
       "So many of the `parallel.sp` ranks trade tokens for heads; such groups form the ring.", 1, 1 << 24},
      {"parallel.inner_ring", kFree, &parallel.inner_ring, "The ranks in an inner ring of the double ring.", 1, 1 << 24, {},
       "those that share a node"},
      {"parallel.pp", kFree, &parallel.pp, "Pipeline size.", 1, 1 << 24},
      {"parallel.schedule", kFree, &parallel.schedule, "The pipeline's schedule.", 0, 0, {"1f1b", "afab", "zb1p", "zbv"}},
      {"parallel.chunks", kFree, &parallel.chunks, "Stages on each pipeline rank; more than one interleaves them.", 1, 4096,
       {}, "1, or 2 for `zbv`"},
      {"parallel.stage_layers", kFree, &parallel.stage_layers, "A list of the layers in each stage.", 1, 4096, {}, "by cost"},
      {"parallel.ep", kFree, &parallel.ep, "The data ranks among which the experts are shared out.", 1, 1 << 24},
      {"parallel.zero", kFree, &parallel.zero,
       "ZeRO stage. 1 shards the optimizer's state, 2 also gradients, 3 also weights.", 0, 3},
      {"parallel.zero_size", kFree, &parallel.zero_size, "The replicas that share one copy of the sharded state.", 1, 1 << 24,
       {}, "all of them"},
      {"parallel.overlap", kFree, &parallel.overlap, "Communicate while computing. The result is the same."},
      {.key = "parallel.bucket_mb", .on_resume = kFree, .value = &parallel.bucket_mb,
       .help = "MiB of a layer's gradients that are reduced together. A GEMM's weights are never parted.",
       .least = kAboveZero, .most = 1 << 20, .when_absent = "4 for each rank of a shard group, and at least 32"},

      {"checkpoint.enabled", kFree, &checkpoint.enabled, "If true, the last step is always saved."},
      {"checkpoint.every", kFree, &checkpoint.every, "Steps between saves. It replaces the clock.", 1},
      {"checkpoint.every_minutes", kFree, &checkpoint.every_minutes, "Minutes between saves.", kAboveZero},
      {"checkpoint.keep", kFree, &checkpoint.keep, "This many of the newest checkpoints stay.", 1},
      {.key = "checkpoint.keep_every", .on_resume = kFree, .value = &checkpoint.keep_every,
       .help = "The first save in each span of this many steps stays too; 0 for none.",
       .when_absent = "a tenth of the run"},
      {"checkpoint.keep_best", kFree, &checkpoint.keep_best, "Save whenever the validation loss is the lowest yet, and keep that one."},

      {"monitor.tensorboard", kFree, &monitor.tensorboard, "Write event files to `tensorboard/`."},
      {"monitor.webhook", kFree, &monitor.webhook, "An http or https address for alerts. It is never logged or saved."},
      {.key = "monitor.webhook_format", .on_resume = kFree, .value = &monitor.webhook_format,
       .help = "The form of an alert. `auto` is Feishu's for a Feishu or Lark address, and otherwise Slack's.",
       .choices = {"auto", "slack", "feishu"}},
      {"monitor.detail_every", kFree, &monitor.detail_every,
       "Steps between metrics rows that also hold each layer's gradient and weight norm; 0 for none."},
      {"monitor.trace", kFree, &monitor.trace, "Write a timeline of the first steps to `trace.json`, for Perfetto."},
  };
  // clang-format on
}

std::vector<Option> option_table(Options& options) {
  std::vector<Option> table = option_table_with_aliases(options);
  std::erase_if(table, [](const Option& option) { return !option.alias_of.empty(); });
  return table;
}

std::string main_key(std::string_view key) {
  Options defaults;
  for (const Option& option : option_table_with_aliases(defaults)) {
    if (option.key == key && !option.alias_of.empty()) return std::string(option.alias_of);
  }
  return std::string(key);
}

bool Option::given() const {
  return std::visit(
      [&]<class T>(const T* place) {
        if constexpr (std::is_arithmetic_v<T>) {
          return static_cast<double>(*place) >= least;
        } else {
          return !place->empty();
        }
      },
      value);
}

bool Option::takes_paths() const {
  return or_path || std::holds_alternative<std::filesystem::path*>(value) ||
         std::holds_alternative<std::vector<DataSource>*>(value);
}

void Option::clear() const {
  static Options defaults;
  static const std::vector<Option> table = option_table_with_aliases(defaults);
  const Option& fresh = *std::ranges::find(table, key, &Option::key);
  std::visit([&]<class T>(T* place) { *place = *std::get<T*>(fresh.value); }, value);
}

std::string Option::text() const {
  return std::visit(
      []<class T>(const T* place) {
        if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::vector<int64_t>>) {
          return fmt::format("{}", *place);
        } else if constexpr (std::is_same_v<T, std::vector<StepRange>>) {
          std::vector<std::vector<int64_t>> pairs;
          for (const auto& [first, last] : *place) pairs.push_back({first, last});
          return fmt::format("{}", pairs);
        } else if constexpr (std::is_same_v<T, std::vector<DataSource>>) {
          return toml_text(json_of_sources(*place));
        } else if constexpr (std::is_same_v<T, ConfigValues>) {
          Json table = Json::object();
          for (const auto& [name, json] : *place) table.set(name, Json::parse(json, name));
          return toml_text(table);
        } else if constexpr (std::is_same_v<T, ColumnNames>) {
          Json table = Json::object();
          for (const auto& [ours, theirs] : *place) table.set(ours, theirs);
          return toml_text(table);
        } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
          return toml_text(Json::array_of(*place));
        } else if constexpr (std::is_same_v<T, std::vector<optim::ParameterGroup>>) {
          return toml_text(json_of_groups(*place));
        } else if constexpr (std::is_same_v<T, Secret>) {
          return std::string("(hidden)");
        } else {
          return toml_text(std::string(*place));
        }
      },
      value);
}

std::string describe_options() {
  constexpr size_t kIndent = 28;
  Options defaults;
  std::string text;
  for (const Option& option : option_table_with_aliases(defaults)) {
    const std::string fallback = default_of(option);
    std::string meaning = meaning_of(option) + (fallback.empty() ? "" : " Default: " + fallback + ".");
    // Bare, a value such as `all` would read as a word of the sentence.
    for (const std::string& choice : option.choices) {
      if (const size_t at = meaning.find('`' + choice + '`'); at != std::string::npos)
        meaning[at] = meaning[at + choice.size() + 1] = '"';
    }
    text += help_lines(fmt::format("  {}", option.key), kIndent, meaning);
  }
  return text;
}

std::string tabulate_options() {
  Options defaults;
  std::string table = "| Key | Default | Meaning |\n|---|---|---|\n";
  for (const Option& option : option_table_with_aliases(defaults))
    table += fmt::format("| `{}` | {} | {} |\n", option.key, default_of(option), meaning_of(option));
  return table;
}

}  // namespace weft::options
