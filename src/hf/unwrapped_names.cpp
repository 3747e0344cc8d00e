#include "hf/unwrapped_names.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace weft::hf {
namespace {

std::string unwrapped(std::string_view name) {
  constexpr std::string_view kWrappers[] = {
      "_orig_mod.",      "module.", "_fsdp_wrapped_module.", "_fpw_module.", "_checkpoint_wrapped_module.",
      "_forward_module."};
  std::string plain;
  while (!name.empty()) {
    const std::string_view part = name.substr(0, std::min(name.find('.'), name.size() - 1) + 1);
    if (std::ranges::count(kWrappers, part) == 0) plain += part;
    name.remove_prefix(part.size());
  }
  return plain;
}

class UnwrappedNames final : public io::TensorSource {
 public:
  UnwrappedNames(std::unique_ptr<io::TensorSource> source, const std::string& origin)
      : source_(std::move(source)), tensors_(source_->tensors()) {
    for (io::TensorInfo& tensor : tensors_) {
      const auto [entry, is_new] = stored_names_.emplace(unwrapped(tensor.name), tensor.name);
      if (!is_new)
        refuse("{} holds both {} and {}, which are one weight; keep one", origin, entry->second, tensor.name);
      tensor.name = entry->first;
    }
  }

  const std::vector<io::TensorInfo>& tensors() const override { return tensors_; }
  void read(std::string_view name, const Box& box, float* dense_out) const override {
    source_->read(stored_names_.at(locate(name, box).name), box, dense_out);
  }

 private:
  std::unique_ptr<io::TensorSource> source_;
  std::vector<io::TensorInfo> tensors_;
  std::map<std::string, std::string> stored_names_;
};

}  // namespace

std::unique_ptr<io::TensorSource> with_unwrapped_names(std::unique_ptr<io::TensorSource> source,
                                                       const std::string& origin) {
  return std::make_unique<UnwrappedNames>(std::move(source), origin);
}

}  // namespace weft::hf
