// libFuzzer's entry points. scripts/fuzz runs them; libFuzzer leaves flags with two dashes alone.
//
// usage: weft_fuzz --seeds FOLDER              writes FOLDER/TARGET/seed-N
//        weft_fuzz --TARGET [LIBFUZZER_ARGUMENT...]
#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "base/error.hpp"
#include "target.hpp"

namespace weft::fuzz {
namespace {

// libFuzzer mutates one string. Its first byte picks the seed whose file names are used, and the rest is the
// files' contents with this between them.
constexpr std::string_view kSeparator = "\n<next file>\n";

const Target* chosen_target = nullptr;

Input split_into_files(const Target& target, std::string_view bytes) {
  Input input = target.seeds[static_cast<uint8_t>(bytes.front()) % target.seeds.size()];
  bytes.remove_prefix(1);
  for (auto& [name, content] : input) {
    content = bytes.substr(0, bytes.find(kSeparator));
    bytes.remove_prefix(std::min(bytes.size(), content.size() + kSeparator.size()));
  }
  return input;
}

void write_seeds(const Target& target, const std::filesystem::path& folder) {
  WEFT_ASSERT(target.seeds.size() <= 256);
  std::filesystem::create_directories(folder);
  for (size_t i = 0; i < target.seeds.size(); ++i) {
    std::string bytes(1, static_cast<char>(i));
    for (const auto& [name, content] : target.seeds[i]) bytes.append(content).append(kSeparator);
    bytes.resize(bytes.size() - kSeparator.size());
    WEFT_ASSERT(split_into_files(target, bytes) == target.seeds[i]);
    write_bytes(folder / fmt::format("seed-{}", i), bytes);
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter,concurrency-mt-unsafe)
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::vector<std::string> words(*argv + 1, *argv + *argc);
  if (words.size() == 2 && words[0] == "--seeds") {
    for (const Target& target : all_targets()) write_seeds(target, words[1] + "/" + target.name);
    std::exit(0);
  }
  for (const Target& target : all_targets()) {
    if (!words.empty() && words[0] == "--" + target.name) chosen_target = &target;
  }
  if (chosen_target != nullptr) return 0;
  std::cerr << "Name one of these targets:";
  for (const Target& target : all_targets()) std::cerr << ' ' << target.name;
  std::cerr << '\n';
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return -1;
  refusal_of(*chosen_target, split_into_files(*chosen_target, {reinterpret_cast<const char*>(data), size}));
  return 0;
}
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter,concurrency-mt-unsafe)

}  // namespace weft::fuzz
