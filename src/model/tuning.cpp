#include "model/tuning.hpp"

#include <algorithm>

#include "base/strings.hpp"
#include "parallel/zero/buckets.hpp"

namespace weft::model {

bool is_named(std::string_view module, std::string_view entry) {
  return module.ends_with(entry) &&
         (module.size() == entry.size() || module[module.size() - entry.size() - 1] == '.');
}

bool lies_in(std::string_view tensor, std::string_view entry) {
  for (size_t dot = tensor.find('.'); dot != std::string_view::npos; dot = tensor.find('.', dot + 1)) {
    if (is_named(tensor.substr(0, dot), entry)) return true;
  }
  return false;
}

bool LoraSpec::adapts(const std::string& module) const {
  return !saves(module + ".weight") &&
         std::ranges::any_of(targets, [&](const std::string& entry) { return is_named(module, entry); });
}

bool LoraSpec::saves(std::string_view tensor) const {
  return std::ranges::any_of(modules_to_save,
                             [&](const std::string& entry) { return lies_in(tensor, entry); });
}

parallel::StoreOptions Tuning::applied_to(parallel::StoreOptions options) const {
  if (!freezes_any()) return options;
  options.nf4 = nf4;
  options.glob_prefix = glob_prefix();
  options.freezes = [tuning = *this](const parallel::ParameterSpec& spec) {
    if (tuning.lora && spec.role != parallel::Role::adapter && !tuning.lora->saves(spec.name)) return true;
    return std::ranges::any_of(tuning.freeze,
                               [name = tuning.glob_prefix() + spec.name](const std::string& glob) {
                                 return matches_glob(name, glob);
                               });
  };
  return options;
}

}  // namespace weft::model
