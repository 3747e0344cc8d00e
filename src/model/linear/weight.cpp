#include "model/linear/weight.hpp"

#include "base/assert.hpp"

namespace weft::model {

Weight::Weight(const parallel::ParallelContext& context, std::vector<parallel::ParameterId> ids,
               bool input_major)
    : context_(context), ids_(std::move(ids)), input_major_(input_major) {
  WEFT_ASSERT(!input_major || ids_.size() == 1);
  int64_t outputs = 0;
  for (std::vector<parallel::ParameterId>& together : context.store.join(ids_)) {
    const int64_t first = outputs;
    for (const parallel::ParameterId id : together) {
      const parallel::LocalShape& local = context.store.local_shape(id);
      outputs += input_major ? local.cols : local.rows;
    }
    joined_.push_back({std::move(together), first, outputs - first});
  }
}

Tensor Weight::outputs_of(const Joined& joined, const Tensor& all) const {
  if (!all || joined_.size() == 1) return all;
  return all.slice_cols(Range{0, joined.outputs}.shifted(joined.first_output));
}

void Weight::run(const Matmul& call, const ExpertOffsets& offsets) const {
  if (offsets.empty()) return context_.device.matmul(call);
  WEFT_ASSERT(joined_.size() == 1);
  context_.device.matmul_group({call, offsets});
}

void Weight::fprop(const Tensor& x, const Tensor& y, const Epilogue& epilogue,
                   const ExpertOffsets& offsets) const {
  const bool fuses = joined_.size() == 1;
  for (const Joined& joined : joined_) {
    run({.a = x,
         .b = context_.store.weights().of(joined.ids).front(),
         .c = outputs_of(joined, y),
         .transpose_b = !input_major_,
         .bias = outputs_of(joined, epilogue.bias),
         .addend = outputs_of(joined, epilogue.addend),
         .activated = fuses ? epilogue.activated : Tensor{},
         .activation = epilogue.activation},
        offsets);
  }
  if (!fuses && epilogue.activated)
    context_.device.activate({.activation = epilogue.activation, .x = y, .y = epilogue.activated});
}

void Weight::dgrad(const Tensor& dy, const Tensor& dx, const Epilogue& epilogue,
                   const ExpertOffsets& offsets) const {
  WEFT_ASSERT(joined_.size() == 1 || !epilogue.preactivation);
  for (const Joined& joined : joined_) {
    run({.a = outputs_of(joined, dy),
         .b = context_.store.weights().of(joined.ids).front(),
         .c = dx,
         .transpose_b = input_major_,
         .addend = &joined == &joined_.front() ? epilogue.addend : dx,
         .preactivation = epilogue.preactivation,
         .activation = epilogue.activation},
        offsets);
  }
}

void Weight::wgrad(const Tensor& x, const Tensor& dy, const ExpertOffsets& offsets) const {
  for (const Joined& joined : joined_) {
    const auto [values, written] = context_.store.gradients().of(joined.ids).front();
    if (!values) continue;
    const Tensor own_dy = outputs_of(joined, dy);
    run({.a = input_major_ ? x : own_dy,
         .b = input_major_ ? own_dy : x,
         .c = values,
         .transpose_a = true,
         .addend = written ? values : Tensor{}},
        offsets);
  }
}

}  // namespace weft::model
