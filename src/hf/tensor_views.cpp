#include "hf/tensor_views.hpp"

#include <algorithm>
#include <optional>

namespace weft::hf {
namespace {

class RearrangedTensors final : public io::TensorSource {
 public:
  RearrangedTensors(std::shared_ptr<const io::TensorSource> source,
                    const std::function<const StoredForm*(const std::string&)>& form_of, bool to_stored)
      : source_(std::move(source)), to_stored_(to_stored), tensors_(source_->tensors()) {
    for (io::TensorInfo& tensor : tensors_) {
      const StoredForm* form = form_of(tensor.name);
      kinds_.push_back(form != nullptr ? reshape(form->kind, tensor.shape) : std::nullopt);
    }
  }

  const std::vector<io::TensorInfo>& tensors() const override { return tensors_; }

  void read(std::string_view name, const Box& box, float* dense_out) const override {
    const io::TensorInfo& tensor = locate(name, box);
    const std::optional<Kind> kind = kinds_[&tensor - tensors_.data()];
    if (!kind) return source_->read(name, box, dense_out);
    const int64_t height = tensor.rows() / std::max<int64_t>(1, tensor.shape.front());
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
      if (held_ != std::pair{&tensor, row / height}) hold(tensor, *kind, row / height, height);
      dense_out = std::copy_n(matrix_.data() + row % height * tensor.cols() + box.cols.begin, box.cols.size(),
                              dense_out);
    }
  }

 private:
  using Kind = StoredForm::Kind;

  // Returns the kind if elements must move. A tensor of another rank stays, for its reader to refuse.
  std::optional<Kind> reshape(Kind kind, std::vector<int64_t>& shape) const {
    if (kind == Kind::depthwise) {
      if (to_stored_) shape.insert(shape.begin() + 1, 1);
      if (!to_stored_ && shape.size() == 3 && shape[1] == 1) shape.erase(shape.begin() + 1);
      return {};
    }
    if (shape.size() != (kind == Kind::alternating ? 2 : 3)) return {};
    std::swap(shape[1], shape.back());
    return kind;
  }

  void hold(const io::TensorInfo& tensor, Kind kind, int64_t expert, int64_t height) const {
    const int64_t size = height * tensor.cols(), source_cols = kind == Kind::alternating ? size : height;
    std::vector<float> given(size);
    source_->read(tensor.name,
                  {Range{0, size / source_cols}.shifted(expert * (size / source_cols)), {0, source_cols}},
                  given.data());
    const int64_t outputs = to_stored_ ? tensor.cols() : source_cols, inputs = size / outputs,
                  half = ceil_div(outputs, 2);
    matrix_.resize(size);
    constexpr int64_t kStrip = 16;  // Floats in a cache line.
    for (int64_t first = 0; first < inputs; first += kStrip) {
      for (int64_t output = 0; output < outputs; ++output) {
        const int64_t place = kind == Kind::transposed ? output : output % half * 2 + output / half;
        for (int64_t input = first; input < std::min(inputs, first + kStrip); ++input) {
          const int64_t plain = output * inputs + input, stored = input * outputs + place;
          matrix_[to_stored_ ? stored : plain] = given[to_stored_ ? plain : stored];
        }
      }
    }
    held_ = {&tensor, expert};
  }

  std::shared_ptr<const io::TensorSource> source_;
  bool to_stored_;
  std::vector<io::TensorInfo> tensors_;
  std::vector<std::optional<Kind>> kinds_;
  mutable std::pair<const io::TensorInfo*, int64_t> held_{};
  mutable std::vector<float> matrix_;
};

}  // namespace

std::string with_own_prefix(std::string name, const Prefixes& prefixes) {
  for (const auto& [own, other] : prefixes) {
    if (name.starts_with(other)) return name.replace(0, other.size(), own);
  }
  return name;
}

std::string with_other_prefix(std::string name, const Prefixes& prefixes) {
  for (const auto& [own, other] : prefixes) {
    if (name.starts_with(own)) return name.replace(0, own.size(), other);
  }
  return name;
}

std::unique_ptr<io::TensorSource> rearranged(
    std::shared_ptr<const io::TensorSource> source,
    const std::function<const StoredForm*(const std::string& name)>& form_of, bool to_stored) {
  return std::make_unique<RearrangedTensors>(std::move(source), form_of, to_stored);
}

}  // namespace weft::hf
