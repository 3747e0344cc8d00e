#include "core/memory_users.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/strings.hpp"

namespace weft::inline core {
namespace {

struct PurposeText {
  const char* name;
  const char* cure;
};
constexpr std::array<PurposeText, kPurposes> kPurposeTexts{{
    {"weights", "parallel.zero=3, or a larger parallel.tp or parallel.pp"},
    {"gradients", "parallel.zero=2, or a larger parallel.tp or parallel.pp"},
    {"optimizer state", "parallel.zero=1 on more ranks, or a larger parallel.tp or parallel.pp"},
    {"activations", "a smaller train.micro_batch, train.recompute=full, or a larger parallel.sp"},
    {"workspace", "a smaller train.micro_batch"},
}};

}  // namespace

const char* describe(Purpose purpose) { return kPurposeTexts.at(static_cast<size_t>(purpose)).name; }

std::string describe_users(const std::array<int64_t, kPurposes>& bytes) {
  std::array<size_t, kPurposes> order{};
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](size_t a, size_t b) { return std::pair{bytes.at(a), b} > std::pair{bytes.at(b), a}; });
  std::string text;
  for (const size_t i : order) {
    if (bytes.at(i) == 0) break;
    text += fmt::format("\n  {}: {}; try {}", kPurposeTexts.at(i).name, format_bytes(bytes.at(i)),
                        kPurposeTexts.at(i).cure);
  }
  return text;
}

}  // namespace weft::inline core
