// Which of a model's parameters a run trains, and which it adds.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::parallel {
struct StoreOptions;
}

namespace weft::model {

// PEFT's names: "<kAdapterPrefix><module><kLoraA>". Parameters and checkpoints go without the prefix.
constexpr std::string_view kAdapterPrefix = "base_model.model.", kLoraA = ".lora_A.weight",
                           kLoraB = ".lora_B.weight";

// Whether the module's name is `entry`, or ends in a dot and `entry`.
bool is_named(std::string_view module, std::string_view entry);
// The same for any module that holds the tensor.
bool lies_in(std::string_view tensor, std::string_view entry);
inline bool is_lora_factor(std::string_view tensor) {
  return tensor.ends_with(kLoraA) || tensor.ends_with(kLoraB);
}

// Hu et al., "LoRA", 2021.
struct LoraSpec {
  int64_t rank = 0;
  double alpha = 0;
  bool rslora = false;
  double dropout = 0;
  std::vector<std::string> targets{}, modules_to_save{};

  float scale() const {
    return static_cast<float>(alpha / (rslora ? std::sqrt(rank) : static_cast<double>(rank)));
  }
  // A module that is trained whole gets no adapter.
  bool adapts(const std::string& module) const;
  bool saves(std::string_view tensor) const;
};

struct Tuning {
  std::optional<LoraSpec> lora{};
  std::vector<std::string> freeze{};  // Globs.
  bool nf4 = false;

  bool freezes_any() const { return lora || !freeze.empty(); }
  std::string glob_prefix() const { return std::string(lora ? kAdapterPrefix : ""); }
  parallel::StoreOptions applied_to(parallel::StoreOptions options) const;
};

}  // namespace weft::model
