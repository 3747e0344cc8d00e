// A piece of one row of a `BiasDropoutAdd`, for that kernel and for the norm that runs it first.
#if defined(WEFT_CPU_BIAS_DROPOUT_ADD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_CPU_BIAS_DROPOUT_ADD_INL
#undef WEFT_CPU_BIAS_DROPOUT_ADD_INL
#else
#define WEFT_CPU_BIAS_DROPOUT_ADD_INL
#endif

#include "cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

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
      value = hn::Mul(value, dropper.factor(random_words(key, counting_from(cols.begin + at.first))));
    y.set(at, addend ? hn::Add(value, addend[at]) : value);
  });
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
