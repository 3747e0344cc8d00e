#include "options/key_advice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/strings.hpp"
#include "core/out_of_memory.hpp"
#include "options/options.hpp"

namespace weft::options {
namespace {

std::string last_part(std::string_view key) { return std::string(key.substr(key.rfind('.') + 1)); }

}  // namespace

std::string advice_on_key(std::string_view key) {
  Options defaults;
  std::vector<std::string> keys, names;
  for (const Option& option : option_table_with_aliases(defaults)) {
    keys.emplace_back(option.key);
    names.push_back(last_part(option.key));
  }
  std::string spelled(key);
  std::ranges::replace(spelled, '-', '_');
  const auto key_named = [&](const std::string& name) {
    const auto found = std::ranges::find(names, name);
    return found == names.end() ? "" : keys[found - names.begin()];
  };
  // A right name in the wrong section is the commonest slip.
  std::string meant = std::ranges::count(keys, spelled) > 0 ? spelled : key_named(last_part(spelled));
  if (const std::string_view advice = advice_on_foreign_key(key); !advice.empty() && meant.empty())
    return std::string(advice);
  if (meant.empty()) meant = nearest(key, keys);
  if (meant.empty()) meant = key_named(nearest(last_part(key), names));
  return meant.empty() ? "weft train --help lists the keys" : fmt::format("did you mean {}?", meant);
}

std::string advice_on_memory(const std::array<int64_t, kPurposes>& bytes) {
  constexpr std::array<const char*, kPurposes> kCures{
      "parallel.zero=3, or a larger parallel.tp or parallel.pp",
      "parallel.zero=2, or a larger parallel.tp or parallel.pp",
      "parallel.zero=1 on more ranks, or a larger parallel.tp or parallel.pp, or on a GPU optimizer.offload",
      "a smaller train.micro_batch, train.recompute=full, or a larger parallel.sp",
      "a smaller train.micro_batch"};
  std::array<size_t, kPurposes> order{};
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair{-bytes.at(i), i}; });
  std::string text;
  for (const size_t i : order) {
    if (bytes.at(i) == 0) break;
    text += fmt::format("\n  {}: {}; try {}", describe(static_cast<Purpose>(i)), format_bytes(bytes.at(i)),
                        kCures.at(i));
  }
  return text;
}

}  // namespace weft::options
