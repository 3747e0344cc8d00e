// Vector forms of the exponential, the activations and dropout. A NaN that goes in comes out.
#if defined(WEFT_CPU_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_CPU_MATH_INL
#undef WEFT_CPU_MATH_INL
#else
#define WEFT_CPU_MATH_INL
#endif

#include <limits>
#include <numbers>

#include "core/ops/ops.hpp"
#include "cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// e^x for x up to 88, to two units in the last place; 0 where the result would be subnormal.
// With x = n·ln 2 + r, it is 2^n times the Taylor series of e^r.
HWY_INLINE Floats exponential(Floats x) {
  // Adding this rounds to a whole number, and leaves that number's exponent field in the lowest bits.
  const Floats shifter = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), shifter);
  const Floats n = hn::Sub(shifted, shifter);
  constexpr float kLn2High = 0x1.63p-1F;  // Short enough that its product with n is exact.
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const Floats r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  Floats series = hn::MulAdd(r, splat(1.0F / 720), splat(1.0F / 120));
  series = hn::MulAdd(series, r, splat(1.0F / 24));
  series = hn::MulAdd(series, r, splat(1.0F / 6));
  series = hn::MulAdd(series, r, splat(0.5F));
  series = hn::MulAdd(series, r, splat(1));
  series = hn::MulAdd(series, r, splat(1));
  const Floats power = hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kU32, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87.3F)), hn::Mul(series, power));
}

// What to subtract before exponentiating: the maximum, unless there was nothing to take it over.
HWY_INLINE Floats softmax_shift(Floats maximum) {
  return hn::IfThenZeroElse(hn::Eq(maximum, splat(kMinusInfinity)), maximum);
}

// A function's value and derivative. The compiler drops whichever is not used.
struct Tangent {
  Floats value;
  Floats slope;
};

HWY_INLINE Tangent sigmoid(Floats x) {
  const Floats small = exponential(hn::Neg(hn::Abs(x)));
  const Floats upper = hn::Div(splat(1), hn::Add(splat(1), small));
  const Floats lower = hn::Mul(small, upper);
  return {hn::IfThenElse(hn::Lt(x, splat(0)), lower, upper), hn::Mul(lower, upper)};
}

// Near zero the sigmoid would lose its relative precision, and the Taylor series takes over.
HWY_INLINE Floats hyperbolic_tangent(Floats x) {
  const Floats square = hn::Mul(x, x);
  Floats series = hn::MulAdd(square, splat(62.0F / 2835), splat(-17.0F / 315));
  series = hn::MulAdd(series, square, splat(2.0F / 15));
  series = hn::MulAdd(series, square, splat(-1.0F / 3));
  return hn::IfThenElse(hn::Lt(square, splat(0.0625F)), hn::MulAdd(hn::Mul(series, square), x, x),
                        hn::MulSub(sigmoid(hn::Add(x, x)).value, splat(2), splat(1)));
}

// cap·tanh(x / cap)
HWY_INLINE Tangent soft_capped(Floats x, float cap) {
  const Floats share = hyperbolic_tangent(hn::Mul(x, splat(1 / cap)));
  return {hn::Mul(share, splat(cap)), hn::NegMulAdd(share, share, splat(1))};
}

// The normal distribution function, within 7.5e-8: Abramowitz and Stegun, formula 26.2.17.
HWY_INLINE Tangent normal_cdf(Floats x) {
  constexpr auto kPeak = static_cast<float>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  const Floats density = hn::Mul(splat(kPeak), exponential(hn::Mul(hn::Mul(x, x), splat(-0.5F))));
  const Floats t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.2316419F), splat(1)));
  Floats series = hn::MulAdd(t, splat(1.330274429F), splat(-1.821255978F));
  series = hn::MulAdd(series, t, splat(1.781477937F));
  series = hn::MulAdd(series, t, splat(-0.356563782F));
  series = hn::MulAdd(series, t, splat(0.319381530F));
  const Floats tail = hn::Mul(hn::Mul(series, t), density);
  return {hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail)), density};
}

// (1 + tanh u) / 2 = sigmoid(2u), with u = sqrt(2/π)·(x + 0.044715·x³).
HWY_INLINE Tangent tanh_cdf(Floats x) {
  constexpr auto kLinear = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  constexpr float kCubic = 0.044715F * kLinear;
  const Floats square = hn::Mul(x, x);
  const Tangent outer = sigmoid(hn::Mul(x, hn::MulAdd(square, splat(kCubic), splat(kLinear))));
  return {outer.value, hn::Mul(outer.slope, hn::MulAdd(square, splat(3 * kCubic), splat(kLinear)))};
}

// Every activation is x times a gate that rises from 0 to 1.
HWY_INLINE Tangent activation_at(Activation activation, Floats x) {
  Tangent gate{splat(0), splat(0)};
  switch (activation) {
    case Activation::gelu_tanh:
      gate = tanh_cdf(x);
      break;
    case Activation::gelu_erf:
      gate = normal_cdf(x);
      break;
    case Activation::silu:
      gate = sigmoid(x);
      break;
    case Activation::clamped_swiglu: {
      const Mask clamped = hn::Gt(x, splat(kSwigluLimit));
      x = hn::IfThenElse(clamped, splat(kSwigluLimit), x);
      gate = sigmoid(hn::Mul(x, splat(kSwigluAlpha)));
      return {hn::Mul(x, gate.value), hn::IfThenZeroElse(clamped, hn::MulAdd(hn::Mul(x, splat(kSwigluAlpha)),
                                                                             gate.slope, gate.value))};
    }
    case Activation::relu: {
      const Mask off = hn::Le(x, splat(0));
      return {hn::IfThenZeroElse(off, x), hn::IfThenZeroElse(off, splat(1))};
    }
  }
  return {hn::Mul(x, gate.value), hn::MulAdd(x, gate.slope, gate.value)};
}

// What a gated activation is multiplied by.
HWY_INLINE Tangent up_factor_at(Activation activation, Floats up) {
  if (activation != Activation::clamped_swiglu) return {up, splat(1)};
  const Mask clamped = hn::Gt(hn::Abs(up), splat(kSwigluLimit));
  return {hn::Add(hn::IfThenElse(clamped, hn::CopySign(splat(kSwigluLimit), up), up), splat(1)),
          hn::IfThenZeroElse(clamped, splat(1))};
}

// y = f(x), times `up` if that is present.
inline void activate_row(Activation activation, Row x, Row up, Row y, int64_t count) {
  for_lanes(count, [&](Lanes at) WEFT_INLINE {
    const Floats value = activation_at(activation, x[at]).value;
    y.set(at, up ? hn::Mul(value, up_factor_at(activation, up[at]).value) : value);
  });
}

// mix32 and random_word of base/random.hpp, with a row key, in two halves, and a column in each lane.
HWY_INLINE Words mix_words(Words x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(kU32, 0x7feb352dU));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<15>(x)), hn::Set(kU32, 0x846ca68bU));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}
HWY_INLINE Words random_words(Words key_low, Words key_high, Words columns) {
  return mix_words(hn::Xor(mix_words(hn::Add(columns, key_low)), key_high));
}
HWY_INLINE Words random_words(uint64_t row_key, Words columns) {
  return random_words(hn::Set(kU32, static_cast<uint32_t>(row_key)),
                      hn::Set(kU32, static_cast<uint32_t>(row_key >> 32)), columns);
}

HWY_INLINE Words counting_from(int64_t first) {
  return hn::Add(hn::Iota(kU32, 0), hn::Set(kU32, static_cast<uint32_t>(first)));
}

// Dropout on vectors.
class Dropper {
 public:
  HWY_INLINE explicit Dropper(const Dropout& dropout)
      : threshold_(hn::Set(kU32, dropout.threshold())), gain_(splat(dropout.gain())) {}

  // The gain where a value is kept, else 0.
  HWY_INLINE Floats factor(Words random) const {
    return hn::IfThenZeroElse(hn::RebindMask(kF32, hn::Lt(random, threshold_)), gain_);
  }

 private:
  Words threshold_;
  Floats gain_;
};

// A piece of one row of a `BiasDropoutAdd`, for that kernel and for the norm that runs it first.
inline void bias_dropout_add_row(const BiasDropoutAdd& call, int64_t row, Range cols) {
  const Row x(call.x, row, cols.begin), y(call.y, row, cols.begin);
  const Row bias(call.bias, 0, cols.begin), addend(call.addend, row, cols.begin);
  const bool drops = call.dropout.rate > 0;
  const int32_t* places = call.places.as<int32_t>();
  const uint64_t key = drops ? call.dropout.row_key(places[2 * row], places[2 * row + 1], 0) : 0;
  const Dropper dropper(call.dropout);
  for_lanes(cols.size(), [&](Lanes at) WEFT_INLINE {
    Floats value = x[at];
    if (bias) value = hn::Add(value, bias[at]);
    if (drops)
      value = hn::Mul(
          value, dropper.factor(random_words(key, counting_from(call.first_col + cols.begin + at.first))));
    y.set(at, addend ? hn::Add(value, addend[at]) : value);
  });
}

inline void interleaved_rope_row(const Rope& call, int64_t row) {
  const int64_t rotated = call.table.cols, half = rotated / 2;
  const float* angles = call.table.as<float>() + call.positions.as<int32_t>()[row] * call.table.stride;
  float values[kMostHeadDim];
  for (int64_t head = 0; head < call.x.cols; head += call.head_step()) {
    widen_row(Row(call.x, row, head), values, rotated);
    for (int64_t i = 0; i < half; ++i) {
      const float first = values[2 * i], second = values[2 * i + 1];
      const float sine = call.inverse ? -angles[half + i] : angles[half + i];
      values[2 * i] = first * angles[i] - second * sine;
      values[2 * i + 1] = second * angles[i] + first * sine;
    }
    copy_row(Row(values), Row(call.x, row, head), rotated);
  }
}

// One row of a `Rope`, for that kernel and for the norms that run it too.
inline void rope_row(const Rope& call, int64_t row) {
  if (call.interleaved) return interleaved_rope_row(call, row);
  const int64_t step = call.head_step();
  const int64_t half = call.table.cols / 2, position = call.positions.as<int32_t>()[row];
  const Row cosines(call.table, position), sines(call.table, position, half);
  for_lanes(half, [&](Lanes at) WEFT_INLINE {
    const Floats cosine = cosines[at];
    const Floats sine = call.inverse ? hn::Neg(sines[at]) : sines[at];
    for (int64_t head = 0; head < call.x.cols; head += step) {
      const Row low(call.x, row, head), high(call.x, row, head + half);
      const Floats first = low[at], second = high[at];
      low.set(at, hn::NegMulAdd(second, sine, hn::Mul(first, cosine)));
      high.set(at, hn::MulAdd(first, sine, hn::Mul(second, cosine)));
    }
  });
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
