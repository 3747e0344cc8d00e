// What to tell someone who has typed a command or a flag that weft does not have.
#include "cli/command.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/strings.hpp"
#include "options/key_advice.hpp"

namespace weft::cli {
namespace {

// Words that other tools use, with spaces between them, and what weft has for them.
struct Synonyms {
  std::string_view words, ours;
};

constexpr Synonyms kCommandSynonyms[] = {
    {"sft finetune fine-tune pretrain pt fit run launch resume", "train"},
    {"evaluate validate test score", "eval"},
    {"preprocess prepare encode", "tokenize"},
    {"convert save merge", "export"},
    {"chat infer inference predict sample", "generate"},
    {"info show status", "inspect"},
    {"estimate estimate-memory", "plan"},
    {"env check", "doctor"},
    {"benchmark", "bench"},
    {"version -v -V", "--version"}};

// Each counts only in a command that has weft's flag.
constexpr Synonyms kFlagSynonyms[] = {
    {"max-new-tokens max-length num-tokens-to-generate", "max-tokens"},
    {"system-prompt", "system"},
    {"output output-dir output-prefix output-path o", "out"},
    {"tokenizer-model tokenizer-name tokenizer-name-or-path tokenizer-type vocab-file", "tokenizer"},
    {"json-keys json-key dataset-text-field text-field text-column", "field"},
    {"append-eod eos-token", "eos"},
    {"workers num-workers num-proc dataset-num-proc", "threads"},
    {"gpus num-gpus world-size nproc-per-node num-processes n", "ranks"},
    {"torch-dtype precision bf16 fp16", "dtype"},
    {"torch-dtype dtype bf16 fp16", "precision"},
    {"overwrite overwrite-output-dir f", "force"}};

bool is_listed(const std::string& word, std::string_view words) {
  return fmt::format(" {} ", words).find(" " + word + " ") != std::string::npos;
}

}  // namespace

std::string advice_on_command(const std::string& word, const std::vector<Command>& commands) {
  for (const auto& [words, ours] : kCommandSynonyms) {
    if (is_listed(word, words)) return fmt::format("for that, use weft {}", ours);
  }
  if (word == "dpo") return "for that, use weft train with train.objective = \"dpo\"";
  if (is_listed(word, "lora qlora"))
    return "for that, use weft train with lora.rank, and perhaps model.quantize";
  if (word == "merge-lora") return "for that, use weft export";
  if (is_listed(word, "grpo ppo kto orpo rloo rl rlhf reward rm distillation"))
    return "weft has no such training: weft train learns the next token of texts and conversations, or "
           "preferences by DPO";
  if (is_listed(word, "quantize serve vllm-serve upload download"))
    return "weft has no such thing, and weft --help lists what it has";
  if (word.ends_with(".toml")) return fmt::format("did you mean weft train {}?", word);
  std::vector<std::string> names{"--help", "--version"};
  for (const Command& command : commands) names.push_back(command.name);
  const std::string meant = nearest(word, names);
  return meant.empty() ? "weft --help lists the commands" : fmt::format("did you mean {}?", meant);
}

std::string advice_on_flag(const std::string& flag, const Command& command) {
  std::vector<std::string> names{"help"};
  for (const Flag& own : command.flags) names.push_back(own.name);
  std::string spelled = flag;
  std::ranges::replace(spelled, '_', '-');
  for (const auto& [words, ours] : kFlagSynonyms) {
    if (is_listed(spelled, words) && std::ranges::count(names, ours) > 0)
      return fmt::format("weft's flag is --{}", ours);
  }
  if (const std::string meant = nearest(flag, names); !meant.empty())
    return fmt::format("did you mean --{}?", meant);
  if (command.takes_overrides)
    return flag == "config" ? "the run file needs no flag, and a model's config.json is --model.config"
                            : options::advice_on_key(flag);
  if (!command.operands.empty() &&
      is_listed(spelled, "input model model-name-or-path load checkpoint output-dir save"))
    return "paths follow the command with no flag";
  return options::advice_on_foreign_key(flag).empty()
             ? ""
             : fmt::format("weft {} has no such setting", command.name);
}

}  // namespace weft::cli
