#include "hf/unfused_experts.hpp"

#include "base/error.hpp"

namespace weft::hf {
namespace {

class UnfusedExperts final : public io::TensorSource {
 public:
  UnfusedExperts(std::unique_ptr<io::TensorSource> source, const model::DecoderConfig& config)
      : source_(std::move(source)) {
    const model::MoESpec& names = *config.moe();
    for (const io::TensorInfo& stored : source_->tensors()) {
      // The block's own name, whichever of the two a family gives the mixture.
      const std::string block =
          stored.name.substr(0, std::min(stored.name.find("mlp."), stored.name.find("block_sparse_moe.")));
      if (stored.name.ends_with(".experts.gate_up_proj")) {
        split(stored, block + names.experts, {*names.expert.gate, names.expert.up}, config.experts());
      } else if (stored.name.ends_with(".experts.down_proj")) {
        split(stored, block + names.experts, {names.expert.down}, config.experts());
      } else {
        add(stored,
            stored.name.ends_with(".mlp.gate.weight") ? block + names.router + ".weight" : stored.name,
            stored.shape, 0);
      }
    }
  }

  const std::vector<io::TensorInfo>& tensors() const override { return tensors_; }
  void read(std::string_view name, const Box& box, float* dense_out) const override {
    const auto& [stored, first_row] = origins_[&locate(name, box) - tensors_.data()];
    source_->read(stored, {box.rows.shifted(first_row), box.cols}, dense_out);
  }

 private:
  void add(const io::TensorInfo& stored, std::string name, std::vector<int64_t> shape, int64_t first_row) {
    tensors_.push_back({std::move(name), std::move(shape), stored.dtype, stored.unreadable_type});
    origins_.emplace_back(stored.name, first_row);
  }

  // stored: [experts, the parts' rows one after the other, columns]
  void split(const io::TensorInfo& stored, const std::string& prefix, const std::vector<std::string>& parts,
             int experts) {
    if (stored.shape.size() != 3 || stored.shape[0] != experts || stored.shape[1] % std::ssize(parts) != 0) {
      refuse("{} is not a stack of the config's {} experts", stored.name, experts);
    }
    const int64_t rows = stored.shape[1] / std::ssize(parts);
    for (int64_t i = 0; i < experts * std::ssize(parts); ++i) {
      add(stored, fmt::format("{}.{}.{}.weight", prefix, i / parts.size(), parts[i % parts.size()]),
          {rows, stored.shape[2]}, i * rows);
    }
  }

  std::unique_ptr<io::TensorSource> source_;
  std::vector<io::TensorInfo> tensors_;
  std::vector<std::pair<std::string, int64_t>> origins_;
};

}  // namespace

std::unique_ptr<io::TensorSource> with_unfused_experts(std::unique_ptr<io::TensorSource> source,
                                                       const model::DecoderConfig& config) {
  if (config.experts() == 0) return source;
  return std::make_unique<UnfusedExperts>(std::move(source), config);
}

}  // namespace weft::hf
