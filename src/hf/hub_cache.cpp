#include "hf/hub_cache.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <string>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "io/files.hpp"

namespace weft::hf {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxHubWord = 96;
constexpr int64_t kMaxRefBytes = 1024;

bool is_reachable(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_hub_word(std::string_view word) {
  const auto may_end = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
  };
  const auto may_occur = [&](char letter) { return may_end(letter) || letter == '-' || letter == '.'; };
  return !word.empty() && word.size() <= kMaxHubWord && may_end(word.front()) && may_end(word.back()) &&
         std::all_of(word.begin(), word.end(), may_occur) && word.find("--") == std::string_view::npos &&
         word.find("..") == std::string_view::npos;
}

// Empty if the variable is not set.
fs::path folder_in_variable(const char* variable) {
  const char* value = std::getenv(variable);
  const char* home = std::getenv("HOME");
  const std::string text = value != nullptr ? value : "";
  return home != nullptr && text.starts_with("~/") ? home + text.substr(1) : text;
}

// In the order of huggingface_hub's constants.py.
fs::path hub_cache_folder() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "hub"},
                                        {"XDG_CACHE_HOME", "huggingface/hub"}}) {
    if (const fs::path folder = folder_in_variable(variable); !folder.empty()) return folder / below;
  }
  return folder_in_variable("HOME") / ".cache/huggingface/hub";
}

// Empty if the cache has none.
fs::path main_snapshot(std::string name) {
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  const fs::path repository = hub_cache_folder() / ("models--" + name);
  if (!is_reachable(repository / "refs/main")) return {};
  std::string commit = io::read_text(repository / "refs/main", kMaxRefBytes);
  commit.erase(commit.find_last_not_of(" \r\n") + 1);
  return is_hub_word(commit) ? repository / "snapshots" / commit : fs::path();
}

// `transformers` caches only the files that it has needed. Null if none is missing.
const char* missing_file(const fs::path& snapshot, HubPart part) {
  if (part == HubPart::weights && is_reachable(snapshot / "adapter_config.json")) part = HubPart::adapter;
  const char* first = part == HubPart::tokenizer ? "tokenizer.json"
                      : part == HubPart::adapter ? "adapter_model.safetensors"
                                                 : "config.json";
  if (!is_reachable(snapshot / first)) return first;
  const bool has_weights =
      is_reachable(snapshot / "model.safetensors") || is_reachable(snapshot / "model.safetensors.index.json");
  return part == HubPart::weights && !has_weights ? "model.safetensors" : nullptr;
}

}  // namespace

bool is_hub_name(std::string_view text, const fs::path& base) {
  const size_t slash = text.find('/');
  const bool has_form = is_hub_word(text.substr(0, slash)) &&
                        (slash == std::string_view::npos || is_hub_word(text.substr(slash + 1)));
  return has_form && !text.ends_with(".json") && !is_reachable(text) && !is_reachable(base / text);
}

void refuse_missing(const fs::path& path, std::string_view cure) {
  std::vector<std::string> neighbours;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(path.has_parent_path() ? path.parent_path() : ".", absent))
    neighbours.push_back(entry.path().filename());
  std::ranges::sort(neighbours);
  const std::string meant = nearest(path.filename().string(), neighbours);
  if (meant.empty()) refuse("{} does not exist; {}", path.string(), cure);
  refuse("{} does not exist; did you mean {}?", path.string(), (path.parent_path() / meant).string());
}

fs::path locate(const fs::path& name, HubPart part) {
  if ((part == HubPart::tokenizer && name == "bytes") || !is_hub_name(name.string())) return name;
  fs::path snapshot = main_snapshot(name);
  // One pattern for .json and .jinja, since older releases of `hf` keep only the last --include.
  const char* files = part == HubPart::weights || part == HubPart::adapter ? "" : R"( --include "*.j*")";
  // What starts with a folder that is here, or with weft's own, is a path with a slip in it.
  if (snapshot.empty() && (name.parent_path() == "runs" || is_reachable(name.parent_path())))
    refuse_missing(name, "give a path that does, or a Hub name that is in the Hugging Face cache");
  if (snapshot.empty()) {
    refuse(
        "{0} does not exist: there is no such folder or file, so check the path. Nor is it in the "
        "Hugging Face cache ({1}); if it is a model on the Hub, get it with:\n  hf download {0}{2}",
        name.string(), hub_cache_folder().string(), files);
  }
  if (const char* missing = missing_file(snapshot, part)) {
    refuse("the cached copy of {0} ({1}) lacks {2}; get it with:\n  hf download {0}{3}", name.string(),
           snapshot.string(), missing, files);
  }
  return snapshot;
}

}  // namespace weft::hf
