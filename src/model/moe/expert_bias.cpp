#include "model/moe/expert_bias.hpp"

namespace weft::model {

ExpertBias::ExpertBias(const parallel::ParallelContext& context, std::vector<parallel::ParameterId> ids,
                       bool is_used)
    : context_(context) {
  context.store.join(ids);
  if (is_used) ids_ = std::move(ids);
}

Tensor ExpertBias::ones(int64_t rows) const {
  if (ids_.empty()) return {};
  Tensor result = context_.activation(rows, 1);
  std::vector<std::byte> bytes(result.bytes());
  narrow(std::vector<float>(rows, 1).data(), bytes.data(), result.dtype, rows);
  context_.device.upload(bytes.data(), result);
  return result;
}

void ExpertBias::add(const Tensor& y, const Tensor& ones, const Tensor& offsets) const {
  if (ids_.empty()) return;
  const Tensor bias = context_.store.weights().of(ids_).front();
  context_.device.matmul_group({{.a = ones.slice_rows({0, y.rows}),
                                 .b = bias.reshape(bias.size(), 1),
                                 .c = y,
                                 .transpose_b = true,
                                 .addend = y},
                                offsets});
}

void ExpertBias::add_gradient(const Tensor& dy, const Tensor& ones, const Tensor& offsets) const {
  if (ids_.empty()) return;
  const Tensor gradient = context_.store.gradients().of(ids_).front().values;
  if (!gradient) return;
  const Tensor sums = gradient.reshape(gradient.size(), 1);
  context_.device.matmul_group(
      {{.a = dy, .b = ones.slice_rows({0, dy.rows}), .c = sums, .transpose_a = true, .addend = sums},
       offsets});
}

}  // namespace weft::model
