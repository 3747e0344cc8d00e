// Kernels that pass over all the parameters: their first values, the gradient's norm, and AdamW.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "cpu/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/parameters.cpp"
#include <hwy/foreach_target.h>

#include "cpu/math-inl.hpp"
// After Highway's main header.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// The top 24 bits, as a whole number.
HWY_INLINE Floats top_bits(Words words) {
  return hn::ConvertTo(kF32, hn::BitCast(kI32, hn::ShiftRight<8>(words)));
}

// In fp64, where no square of an fp32 value overflows.
double sum_of_squares(const float* x, int64_t count) {
  constexpr hn::ScalableTag<double> kF64;
  constexpr hn::Rebind<float, hn::ScalableTag<double>> kNarrow;
  constexpr int64_t kStep = hn::MaxLanes(kF64);
  auto a = hn::Zero(kF64), b = a, c = a, d = a;  // Four chains hide the latency of the additions.
  const auto add_square = [&](int64_t first, auto& sum) WEFT_INLINE {
    const auto value = hn::PromoteTo(kF64, hn::LoadU(kNarrow, x + first));
    sum = hn::MulAdd(value, value, sum);
  };
  int64_t i = 0;
  for (; i + 4 * kStep <= count; i += 4 * kStep) {
    add_square(i, a);
    add_square(i + kStep, b);
    add_square(i + 2 * kStep, c);
    add_square(i + 3 * kStep, d);
  }
  double sum = hn::GetLane(hn::SumOfLanes(kF64, hn::Add(hn::Add(a, b), hn::Add(c, d))));
  for (; i < count; ++i) sum += static_cast<double>(x[i]) * x[i];
  return sum;
}

void update_piece(const AdamW& call, const AdamW::Slice& slice, Range cols, float factor) {
  const auto constant = [](double value) WEFT_INLINE { return splat(static_cast<float>(value)); };
  const Floats decay = constant(1 - call.lr * slice.weight_decay);
  const Floats rest1 = constant(1 - call.beta1), beta2 = constant(call.beta2),
               rest2 = constant(1 - call.beta2);
  const Floats step = constant(call.lr / call.correction1);
  const Floats unbias = constant(1 / std::sqrt(call.correction2)), epsilon = constant(call.epsilon);
  const Floats scale = splat(factor);
  const Row master(slice.master.as<float>() + cols.begin), gradient(slice.gradient.as<float>() + cols.begin);
  const Row exp_avg(slice.exp_avg.as<float>() + cols.begin),
      exp_avg_sq(slice.exp_avg_sq.as<float>() + cols.begin);
  const Row rounded(slice.rounded, 0, cols.begin);
  for_lanes(cols.size(), [&](Lanes at) WEFT_INLINE {
    const Floats g = hn::Mul(gradient[at], scale);
    const Floats old_mean = exp_avg[at];
    const Floats mean = hn::MulAdd(hn::Sub(g, old_mean), rest1, old_mean);
    const Floats square = hn::MulAdd(hn::Mul(g, rest2), g, hn::Mul(exp_avg_sq[at], beta2));
    const Floats direction = hn::Div(mean, hn::MulAdd(hn::Sqrt(square), unbias, epsilon));
    const Floats weight = hn::NegMulAdd(step, direction, hn::Mul(master[at], decay));
    exp_avg.set(at, mean);
    exp_avg_sq.set(at, square);
    master.set(at, weight);
    if (rounded) rounded.set(at, weight);
  });
}

}  // namespace

// As random_normal.
void fill_normal(Workers& workers, const FillNormal& call) {
  workers.for_pieces(call.x.rows, call.x.cols, [&](int64_t row, Range cols) {
    const uint64_t key = subkey(call.key, call.first_row + row);
    const Row x(call.x, row, cols.begin);
    for_lanes(cols.size(), [&](Lanes at) WEFT_INLINE {
      const Words even = hn::ShiftLeft<1>(counting_from(call.first_col + cols.begin + at.first));
      const Words odd = hn::Add(even, hn::Set(kU32, 1));
      const Floats radius = hn::Mul(hn::Add(top_bits(random_words(key, even)), splat(1)), splat(0x1p-24F));
      const Floats angle = hn::Mul(top_bits(random_words(key, odd)), splat(6.2831853F * 0x1p-24F));
      const Floats length = hn::Sqrt(hn::Mul(splat(-2), hn::Log(kF32, radius)));
      x.set(at, hn::Mul(splat(call.init_std), hn::Mul(length, hn::Cos(kF32, angle))));
    });
  });
}

void add_squares(Workers& workers, const SumSquares& call) {
  for (const Tensor& x : call.slices) {
    const int64_t pieces = ceil_div(x.cols, kTaskElements) * x.rows;
    auto* sums = workers.partials<double>(pieces);
    workers.for_pieces(x.rows, x.cols, [&](int64_t /*row*/, Range cols) {
      sums[cols.begin / kTaskElements] = sum_of_squares(x.as<float>() + cols.begin, cols.size());
    });
    *call.total.as<double>() += std::accumulate(sums, sums + pieces, 0.0);
  }
}

void gradient_factor(Workers& /*workers*/, const GradientFactor& call) {
  const double squares = *call.squares.as<double>();
  const double norm = std::sqrt(squares) / call.loss_scale;
  const double clip = call.max_norm > 0 ? std::min(1.0, call.max_norm / (norm + 1e-6)) : 1.0;
  const bool finite = std::isfinite(squares) && std::isfinite(*call.loss.as<double>());
  *call.factor.as<float>() =
      finite ? static_cast<float>(clip / call.loss_scale) : std::numeric_limits<float>::quiet_NaN();
}

void adamw(Workers& workers, const AdamW& call) {
  const float factor = *call.factor.as<float>();
  if (std::isnan(factor)) return;
  for (const AdamW::Slice& slice : call.slices) {
    workers.for_pieces(slice.master.rows, slice.master.cols,
                       [&](int64_t /*row*/, Range cols) { update_piece(call, slice, cols, factor); });
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
