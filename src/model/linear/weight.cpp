#include "model/linear/weight.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/assert.hpp"
#include "core/fp8.hpp"

namespace weft::model {
namespace {

// On every tensor rank, so that all decide alike.
bool fits_fp8(const parallel::ParameterSpec& spec) {
  const parallel::Placement& placement = spec.placement;
  const auto fits = [&](parallel::Axis axis, int64_t size) {
    const auto is_cut_evenly = [&](int64_t section) { return section % (kFp8Unit * placement.shards) == 0; };
    return placement.axis == axis
               ? is_cut_evenly(size) && std::ranges::all_of(placement.sections, is_cut_evenly)
               : size % kFp8Unit == 0;
  };
  return fits(parallel::Axis::rows, spec.rows()) && fits(parallel::Axis::cols, spec.cols());
}

}  // namespace

Weight::Weight(const parallel::ParallelContext& context, std::vector<parallel::ParameterId> ids,
               const WeightOptions& options)
    : context_(context), ids_(std::move(ids)), input_major_(options.input_major), experts_(options.experts) {
  WEFT_ASSERT(!input_major_ || ids_.size() == 1);
  parallel::ParameterStore& store = context.store;
  trains_ =
      std::ranges::any_of(ids_, [&](parallel::ParameterId id) { return !store.entry(id).is_stateless(); });
  if (options.takes_fp8 && store.options().fp8) {
    is_fp8_ = std::ranges::all_of(ids_, [&](parallel::ParameterId id) { return fits_fp8(store.spec(id)); });
    for (const parallel::ParameterId id : ids_)
      store.set_fp8_use(
          id, {is_fp8_ && !store.entry(id).is_packed() ? options.experts : 0, input_major_, !is_fp8_});
  }
  int64_t outputs = 0;
  for (std::vector<parallel::ParameterId>& together : store.join(ids_)) {
    const int64_t first = outputs;
    for (const parallel::ParameterId id : together) {
      const parallel::LocalShape& local = store.local_shape(id);
      outputs += input_major_ ? local.cols : local.rows;
    }
    const bool is_packed = store.entry(together.front()).is_packed();
    joined_.push_back({std::move(together), first, outputs - first, is_packed});
  }
}

Tensor Weight::outputs_of(const Joined& joined, const Tensor& all) const {
  if (!all || joined_.size() == 1) return all;
  return all.slice_cols(Range{0, joined.outputs}.shifted(joined.first_output));
}

GemmOperand Weight::prepare(const Tensor& x, Uses uses, const Tensor& offsets) const {
  return quantized({.x = x, .offsets = offsets}, uses);
}

// An all-zero token, such as a fresh model's padding, passes each norm with a gain of 1/√eps. Its gradient
// then dwarfs the others, and would round them to zero if it counted towards the scales.
GemmOperand Weight::prepare_gradient(const Tensor& dy, const GemmOperand& x, bool for_dgrad,
                                     const Tensor& offsets) const {
  return quantized({.x = dy, .offsets = offsets, .partner_scales = x.plain.scales},
                   {for_dgrad, static_cast<bool>(x.transposed)});
}

GemmOperand Weight::quantized(Quantize call, Uses uses) const {
  GemmOperand operand(call.x);
  uses.wgrad &= trains_;
  if (!is_fp8_ || !(uses.now || uses.wgrad)) return operand;
  if (!uses.wgrad) call = {.x = call.x};
  call = with_outputs(context_.device, call, uses.now, uses.wgrad);
  if (!uses.now && !call.partner_scales)
    call.plain.scales = context_.device.allocate(DType::fp32, 1, call.x.rows);
  context_.device.quantize(call);
  operand.plain = call.plain;
  operand.transposed = call.transposed;
  return operand;
}

// It is absent outside FP8.
Fp8Matrix Weight::plain_copy(const GemmOperand& x) const {
  return x.plain ? x.plain : prepare(x.values, {}).plain;
}

void Weight::run(const Matmul& call, const Tensor& offsets) const {
  WEFT_ASSERT(!offsets || joined_.size() == 1);
  offsets ? context_.device.matmul_group({call, offsets}) : context_.device.matmul(call);
}

// [out, in], for one GEMM.
Tensor Weight::unpacked(const Joined& joined) const {
  parallel::ParameterStore& store = context_.store;
  Tensor values = context_.device.allocate(store.options().compute_type, joined.outputs,
                                           store.entry(joined.ids.front()).inputs(), Purpose::workspace);
  context_.device.dequantize_nf4({store.weights().of(joined.ids).front(), values});
  return values;
}

Fp8Matrix Weight::in_fp8(const Joined& joined, bool is_dgrad) const {
  if (!joined.is_packed) return context_.store.weights().in_fp8(joined.ids, is_dgrad);
  const Quantize call = with_outputs(context_.device, {.x = unpacked(joined), .blocks = experts_}, !is_dgrad,
                                     is_dgrad, Purpose::workspace);
  context_.device.quantize(call);
  return is_dgrad ? call.transposed : call.plain;
}

// `call` lacks its b. In FP8, `a` takes the place of its a.
void Weight::multiply(Matmul call, const Fp8Matrix& a, const Joined& joined, bool is_dgrad,
                      const Tensor& offsets) const {
  call.transpose_b = is_fp8_ || is_dgrad == (input_major_ && !joined.is_packed);
  if (!is_fp8_) {
    call.b = joined.is_packed ? unpacked(joined) : context_.store.weights().of(joined.ids).front();
    return run(call, offsets);
  }
  const Fp8Matrix b = in_fp8(joined, is_dgrad);
  call.a = a.values;
  call.b = b.values;
  context_.device.scaled_matmul({call, a.scales, b.scales, offsets});
}

void Weight::fprop(const GemmOperand& x, const Tensor& y, const Epilogue& epilogue,
                   const Tensor& offsets) const {
  const bool fuses = joined_.size() == 1;
  const Fp8Matrix x8 = plain_copy(x);
  for (const Joined& joined : joined_) {
    multiply({.a = x.values,
              .c = outputs_of(joined, y),
              .bias = outputs_of(joined, epilogue.bias),
              .addend = outputs_of(joined, epilogue.addend),
              .activated = fuses ? epilogue.activated : Tensor{},
              .activation = epilogue.activation},
             x8, joined, false, offsets);
  }
  if (!fuses && epilogue.activated)
    context_.device.activate({.activation = epilogue.activation, .x = y, .y = epilogue.activated});
}

void Weight::dgrad(const GemmOperand& dy, const Tensor& dx, const Epilogue& epilogue,
                   const Tensor& offsets) const {
  WEFT_ASSERT(joined_.size() == 1 || !epilogue.preactivation);
  const Fp8Matrix dy8 = plain_copy(dy);
  for (const Joined& joined : joined_) {
    multiply({.a = outputs_of(joined, dy.values),
              .c = dx,
              .addend = &joined == &joined_.front() ? epilogue.addend : dx,
              .preactivation = epilogue.preactivation,
              .activation = epilogue.activation},
             {outputs_of(joined, dy8.values), dy8.scales}, joined, true, offsets);
  }
}

void Weight::wgrad(const GemmOperand& x, const GemmOperand& dy, const Tensor& offsets) const {
  const GemmOperand input = x.transposed ? x : prepare(x.values, {.now = false, .wgrad = true}, offsets);
  const Fp8Matrix &x8 = input.transposed,
                  dy8 = (dy.transposed ? dy : prepare_gradient(dy.values, input, false, offsets)).transposed;
  for (const Joined& joined : joined_) {
    const auto [values, written] = context_.store.gradients().of(joined.ids).front();
    if (!values) continue;
    Matmul call{
        .c = values, .transpose_a = !is_fp8_, .transpose_b = is_fp8_, .addend = written ? values : Tensor{}};
    if (!is_fp8_) {
      call.a = outputs_of(joined, dy.values);
      call.b = x.values;
      if (input_major_) std::swap(call.a, call.b);
      run(call, offsets);
      continue;
    }
    Fp8Matrix a = dy8, b = x8;
    if (joined_.size() > 1) {
      const Range own = Range{0, joined.outputs}.shifted(joined.first_output);
      a = {dy8.values.slice_rows(own), dy8.scales.slice_cols(own)};
    }
    if (input_major_) std::swap(a, b);
    call.a = a.values;
    call.b = b.values;
    context_.device.scaled_matmul({call, a.scales, b.scales, offsets, x.tokens()});
  }
}

std::string describe_unfit_for_fp8(const parallel::ParameterRegistry& parameters) {
  for (parallel::ParameterId id = 0; id < parameters.parameter_count(); ++id) {
    const auto& entry = parameters.entry(id);
    if (!entry.fp8.is_unfit || fits_fp8(entry.spec)) continue;
    const int shards = entry.spec.placement.shards;
    return fmt::format(
        "FP8 takes only matrices whose sides are multiples of {} on every tensor rank, so some linear layers "
        "stay in "
        "bf16. The first has {}, of {} x {}{}",
        kFp8Unit, entry.spec.name, entry.spec.rows(), entry.spec.cols(),
        shards > 1 ? fmt::format(" in {} shards", shards) : "");
  }
  return {};
}

}  // namespace weft::model
