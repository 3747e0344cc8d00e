// Views of a source's tensors under other names, or with their elements in another order.
#pragma once

#include <functional>
#include <memory>

#include "io/tensor_source.hpp"

namespace weft::hf {

// Pairs of the starts of names: weft's, and another that stands for it.
using Prefixes = std::vector<std::pair<std::string, std::string>>;

std::string with_own_prefix(std::string name, const Prefixes& prefixes);
std::string with_other_prefix(std::string name, const Prefixes& prefixes);

// Some tensors of a source, under other names.
class RenamedTensors final : public io::TensorSource {
 public:
  explicit RenamedTensors(const io::TensorSource& source) : source_(source) {}
  explicit RenamedTensors(std::unique_ptr<io::TensorSource> source)
      : owned_(std::move(source)), source_(*owned_) {}

  const io::TensorSource& source() const { return source_; }
  void add(const io::TensorInfo& tensor, std::string name) {
    old_names_.push_back(tensor.name);
    tensors_.emplace_back(tensor).name = std::move(name);
  }
  const std::vector<io::TensorInfo>& tensors() const override { return tensors_; }
  void read(std::string_view name, const Box& box, float* dense_out) const override {
    source_.read(old_names_[&locate(name, box) - tensors_.data()], box, dense_out);
  }

 private:
  std::unique_ptr<io::TensorSource> owned_;
  const io::TensorSource& source_;
  std::vector<io::TensorInfo> tensors_;
  std::vector<std::string> old_names_;
};

// How a stored tensor differs from the plain one that its parameters make.
struct StoredForm {
  enum class Kind : uint8_t {
    depthwise,               // [channels, 1, taps] for [channels, taps]
    transposed,              // [experts, in, out] for [experts, out, in]
    transposed_alternating,  // The same, and the outputs' two halves take turns.
    alternating,             // [experts, out], whose halves take turns
  };

  std::string end;  // Of the tensor's name.
  Kind kind = Kind::depthwise;
};

// From stored to plain, or the reverse. It holds one expert's matrix at a time. `form_of` gives null for a
// tensor that stays.
std::unique_ptr<io::TensorSource> rearranged(
    std::shared_ptr<const io::TensorSource> source,
    const std::function<const StoredForm*(const std::string& name)>& form_of, bool to_stored);

}  // namespace weft::hf
