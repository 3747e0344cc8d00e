// Kernels that gate or bound their input: gates, soft caps, and attention's sinks.
#include <algorithm>
#include <cmath>

#include "cpu/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gates.cpp"
#include <hwy/foreach_target.h>

#include "cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Tangent gate_at(std::optional<Activation> activation, Floats x) {
  return activation ? activation_at(*activation, x) : sigmoid(x);
}

HWY_INLINE float element_of(const Tensor& x, int64_t row, int64_t col) {
  return hn::GetLane(Row(x, row)[{col, 1}]);
}

// A row of a gate, which is as wide as its input or has one element for all.
class GateRow {
 public:
  GateRow(const Tensor& gate, int64_t row)
      : row_(gate, row), is_one_(gate.cols == 1), one_(is_one_ ? element_of(gate, row, 0) : 0) {}
  HWY_INLINE Floats operator[](Lanes at) const { return is_one_ ? splat(one_) : row_[at]; }

 private:
  Row row_;
  bool is_one_;
  float one_;
};

}  // namespace

void gate(Workers& workers, const Gate& call) {
  workers.for_rows(call.x.rows, call.x.cols, [&](int64_t row) {
    const Row x(call.x, row), y(call.y, row);
    const GateRow gates(call.gate, row);
    for_lanes(call.x.cols, [&](Lanes at) WEFT_INLINE {
      y.set(at, hn::Mul(x[at], gate_at(call.activation, gates[at]).value));
    });
  });
}

void gate_backward(Workers& workers, const GateBackward& call) {
  workers.for_rows(call.x.rows, call.x.cols, [&](int64_t row) {
    const Row x(call.x, row), dy(call.dy, row), dx(call.dx, row), dgate(call.dgate, row);
    const GateRow gates(call.gate, row);
    Floats sum = splat(0);
    for_lanes(call.x.cols, [&](Lanes at) WEFT_INLINE {
      const Tangent f = gate_at(call.activation, gates[at]);
      const Floats incoming = dy[at], term = hn::Mul(hn::Mul(incoming, x[at]), f.slope);
      dx.set(at, hn::Mul(incoming, f.value));
      sum = hn::Add(sum, term);
      if (call.gate.cols > 1) dgate.set(at, term);
    });
    if (call.gate.cols == 1) dgate.set({0, 1}, splat(sum_of(sum)));
  });
}

void soft_cap(Workers& workers, const SoftCap& call) {
  workers.for_pieces(call.x.rows, call.x.cols, [&](int64_t row, Range cols) {
    const Row x(call.x, row, cols.begin), y(call.y, row, cols.begin);
    const float cap = call.cap;
    for_lanes(cols.size(), [&](Lanes at) WEFT_INLINE { y.set(at, soft_capped(x[at], cap).value); });
  });
}

void soft_cap_backward(Workers& workers, const SoftCapBackward& call) {
  workers.for_pieces(call.y.rows, call.y.cols, [&](int64_t row, Range cols) {
    const Row y(call.y, row, cols.begin), gradient(call.gradient, row, cols.begin);
    const Floats inverse = splat(1 / call.cap);
    for_lanes(cols.size(), [&](Lanes at) WEFT_INLINE {
      const Floats share = hn::Mul(y[at], inverse);
      gradient.set(at, hn::Mul(gradient[at], hn::NegMulAdd(share, share, splat(1))));
    });
  });
}

void join_sinks(Workers& workers, const JoinSinks& call) {
  const int64_t heads = call.lse.cols;
  workers.for_rows(call.out.rows, call.out.cols, [&](int64_t row) {
    for (int64_t head = 0; head < heads; ++head) {
      float& lse = call.lse.as<float>()[row * heads + head];
      const float sink = element_of(call.sinks, 0, head), before = lse;
      lse = std::max(before, sink) + std::log1p(std::exp(-std::abs(before - sink)));
      const int64_t width = call.out.cols / heads;
      const Row out(call.out, row, head * width);
      const Floats share = sigmoid(splat(before - sink)).value;
      for_lanes(width, [&](Lanes at) WEFT_INLINE { out.set(at, hn::Mul(out[at], share)); });
    }
  });
}

void sinks_backward(Workers& workers, const SinksBackward& call) {
  workers.for_rows(call.lse.rows, call.lse.cols, [&](int64_t row) {
    const Row sinks(call.sinks, 0), lse(call.lse, row), delta(call.delta, row), terms(call.terms, row);
    for_lanes(call.lse.cols, [&](Lanes at) WEFT_INLINE {
      terms.set(at, hn::Mul(exponential(hn::Sub(sinks[at], lse[at])), hn::Neg(delta[at])));
    });
  });
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
