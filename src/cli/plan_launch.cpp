// The command lines that start a plan.
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "cli/plan.hpp"
#include "plan/choices.hpp"

namespace weft::cli {
namespace {

namespace fs = std::filesystem;

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-+=:,./@%").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string text = "'";
  for (const char letter : word) text += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return text + "'";
}

fs::path this_program() {
  std::error_code unknown;
  const fs::path path = fs::read_symlink("/proc/self/exe", unknown);
  return unknown ? "weft" : path;
}

// The one that came with this program, built or installed.
std::string batch_script() {
  for (const char* folder : {"slurm", "share/weft/slurm"}) {
    const fs::path script = this_program().parent_path().parent_path() / folder / "train.sbatch";
    if (std::error_code absent; fs::exists(script, absent)) return script;
  }
  return "slurm/train.sbatch";
}

std::string with_run(std::vector<std::string> words, const Outline& outline, const plan::Plan& plan) {
  const options::Options& options = outline.request.options;
  words.push_back(outline.arguments.operands[0]);
  // Naming the plan's settings would hold them, on however many ranks the job comes back.
  const bool chooses_again = options.parallel.automatic;
  const char* device = outline.request.cluster.is_cpu() ? "cpu" : "cuda";
  const bool names_device =
      options.train.device != device && (options.train.device != "auto" || outline.request.cluster.is_cpu());
  for (const std::string& setting : outline.arguments.overrides) {
    const size_t equals = setting.find('=');
    const std::string key = options::main_key(setting.substr(0, equals));
    // A webhook's address is a secret.
    if ((chooses_again || std::ranges::count(plan::kChosenKeys, key) == 0) && key != "monitor.webhook" &&
        !(names_device && key == "train.device"))
      words.push_back("--" + key + setting.substr(equals));
  }
  if (names_device) words.push_back(fmt::format("--train.device={}", device));
  if (!chooses_again) {
    for (const std::string& setting : plan::as_overrides(plan::plan_settings(plan, options)))
      words.push_back("--" + setting);
  }
  std::ranges::transform(words, words.begin(), shell_word);
  return fmt::format("{}", fmt::join(words, " "));
}

}  // namespace

std::string sbatch_line(const Outline& outline, const plan::Plan& plan) {
  const int ranks = outline.request.ranks;
  const int per_node = std::min(ranks, outline.request.cluster.ranks_per_node);
  std::vector<std::string> words{"sbatch", fmt::format("--nodes={}", ceil_div(ranks, per_node)),
                                 fmt::format("--ntasks-per-node={}", per_node)};
  if (ranks % per_node != 0) words.push_back(fmt::format("--ntasks={}", ranks));
  if (!outline.request.cluster.is_cpu()) words.push_back(fmt::format("--gpus-per-node={}", per_node));
  words.push_back(batch_script());
  return with_run(std::move(words), outline, plan);
}

std::string mpiexec_line(const Outline& outline, const plan::Plan& plan) {
  return with_run({"mpiexec", "-n", std::to_string(outline.request.ranks), this_program(), "train"}, outline,
                  plan);
}

}  // namespace weft::cli
