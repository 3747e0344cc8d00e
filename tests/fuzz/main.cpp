// Fuzzes each target in a process of its own. See docs/testing.md.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <ctime>
#include <iostream>

#include "base/error.hpp"
#include "coverage.hpp"
#include "mutator.hpp"
#include "support/scratch.hpp"

namespace weft::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr int kHangCpuSeconds = 5;
constexpr int kHangWallSeconds = 120;
constexpr int64_t kMaxResidentKib = 1 << 20;

struct Request {
  uint64_t seed = 1;
  int64_t runs = INT64_MAX;
  double cpu_seconds = 0;  // For each target; 0 for no limit.
  fs::path replay;
  std::vector<std::string> names;
};

// In memory that the parent shares, so that it outlives a crash.
struct Tally {
  int64_t runs = 0, accepted = 0, edges = 0;
};

// The reason for refusing the input, or nothing. The input stays in `folder` if the process dies.
std::string try_input(const Target& target, const Input& input, const fs::path& folder) {
  fs::remove_all(folder);
  fs::create_directory(folder);
  for (const auto& [name, bytes] : input) write_bytes(folder / name, bytes);
  const itimerval limit{.it_value = {.tv_sec = kHangCpuSeconds}};
  setitimer(ITIMER_PROF, &limit, nullptr);
  alarm(kHangWallSeconds);
  std::string refusal;
  watch_coverage(true);
  try {
    target.run(input, folder);
  } catch (const InputError& error) {
    refusal = std::string("refused: ") + error.what();
  }
  watch_coverage(false);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  if (usage.ru_maxrss > kMaxResidentKib) fail("runaway allocation: {} KiB were resident", usage.ru_maxrss);
  return refusal;
}

void fuzz_target(const Target& target, const Request& request, const fs::path& folder, Tally& tally) {
  std::vector<Input> corpus = target.seeds;
  for (const Input& seed : corpus) {
    if (const std::string refusal = try_input(target, seed, folder); !refusal.empty())
      fail("a seed was {}", refusal);
  }
  Mutator mutator(request.seed);
  while (tally.runs < request.runs &&
         (request.cpu_seconds == 0 || static_cast<double>(clock()) < request.cpu_seconds * CLOCKS_PER_SEC)) {
    tally.edges = edges_seen();
    // Half of the draws start from a seed, since most of what is kept has been refused.
    Input input = mutator.next(++tally.runs % 2 == 0 ? target.seeds : corpus);
    if (try_input(target, input, folder).empty()) ++tally.accepted;
    if (edges_seen() > tally.edges) corpus.push_back(std::move(input));
  }
}

// Does not return. Leaks are looked for at the exit.
void run_child(const Target& target, const Request& request, const fs::path& folder, Tally& tally) {
#ifndef __SANITIZE_ADDRESS__  // Its shadow memory would count; scripts/fuzz sets its own limits.
  const rlimit memory{2 * kMaxResidentKib * 1024, 2 * kMaxResidentKib * 1024};
  setrlimit(RLIMIT_DATA, &memory);
#endif
  try {
    if (request.replay.empty()) {
      fuzz_target(target, request, folder, tally);
    } else {
      std::cout << try_input(target, input_in(request.replay), folder) << '\n';
    }
  } catch (const std::exception& error) {
    std::cerr << target.name << ": " << error.what() << '\n';
    _exit(1);
  }
  std::exit(0);  // NOLINT(concurrency-mt-unsafe)
}

bool survives(const Target& target, const Request& request) {
  const test::Scratch scratch;
  void* shared = mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) fail("cannot map memory");
  Tally& tally = *new (shared) Tally;
  const pid_t child = fork();
  if (child == 0) run_child(target, request, scratch / "input", tally);
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) fail("cannot run {}", target.name);
  std::cout << fmt::format("{:<18}{:>9} runs{:>9} accepted{:>7} edges\n", target.name, tally.runs,
                           tally.accepted, tally.edges);
  if (status != 0) {
    const bool hung = WIFSIGNALED(status) && (WTERMSIG(status) == SIGPROF || WTERMSIG(status) == SIGALRM);
    const fs::path kept = fs::absolute(fmt::format("findings/{}-{}", target.name, request.seed));
    fs::remove_all(kept);
    fs::create_directories(kept);
    fs::copy(scratch / "input", kept);
    std::cout << fmt::format("{}; to repeat it: weft_fuzz --replay {} {}\n", hung ? "HUNG" : "FAILED",
                             kept.string(), target.name);
  }
  std::cout.flush();
  return status == 0;
}

Request read_request(const std::vector<std::string>& words) {
  Request request;
  for (size_t at = 0; at < words.size(); ++at) {
    const std::string& word = words[at];
    if (!word.starts_with("--")) {
      request.names.push_back(word);
    } else if (++at == words.size()) {
      refuse("{} needs a value", word);
    } else if (word == "--seed") {
      request.seed = std::stoull(words[at]);
    } else if (word == "--runs") {
      request.runs = std::stoll(words[at]);
    } else if (word == "--seconds") {
      request.cpu_seconds = std::stod(words[at]);
    } else if (word == "--replay") {
      request.replay = words[at];
    } else {
      refuse("{} is unknown", word);
    }
  }
  if (request.runs == INT64_MAX && request.cpu_seconds == 0 && request.replay.empty())
    refuse("usage: weft_fuzz [--seed N] (--runs N | --seconds N | --replay FOLDER) [TARGET...]");
  return request;
}

bool all_survive(const Request& request) {
  std::vector<Target> targets;
  for (const auto group : {settings_targets, tensor_targets, token_file_targets, text_targets}) {
    for (Target& target : group()) targets.push_back(std::move(target));
  }
  for (const std::string& name : request.names) {
    if (std::ranges::count(targets, name, &Target::name) == 0) refuse("no target is called {}", name);
  }
  bool clean = true;
  for (const Target& target : targets) {
    if (request.names.empty() || std::ranges::count(request.names, target.name) > 0)
      clean = survives(target, request) && clean;
  }
  return clean;
}

}  // namespace
}  // namespace weft::fuzz

int main(int argc, char** argv) {
  try {
    return weft::fuzz::all_survive(weft::fuzz::read_request({argv + 1, argv + argc})) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
