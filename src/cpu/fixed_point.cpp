// Gradients into and out of fixed point.
#include <atomic>
#include <cmath>

#include "cpu/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/fixed_point.cpp"
#include <hwy/foreach_target.h>

#include "cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

constexpr int32_t kMagnitudeBits = INT32_MAX;

// Takes whole vectors of `tag` from `first` on, and moves that past them. Returns the largest magnitude's
// bits.
template <class Doubles>
int32_t add_vectors(Doubles tag, const FixedPointAdd& call, int64_t& first, int64_t end) {
  constexpr hn::Rebind<float, Doubles> kFloats;
  constexpr hn::Rebind<int32_t, Doubles> kBits;
  constexpr hn::Rebind<int64_t, Doubles> kSums;
  constexpr int64_t kStep = hn::MaxLanes(Doubles());
  const auto scale = hn::Set(tag, std::ldexp(1.0, -call.unit));
  const float* terms = call.x.as<float>();
  auto* sums = call.sums.as<int64_t>();
  const bool overwrites = call.overwrites;
  auto largest = hn::Zero(kBits);
  int64_t at = first;
  for (; at + kStep <= end; at += kStep) {
    const auto x = hn::LoadU(kFloats, terms + at);
    largest = hn::Max(largest, hn::And(hn::BitCast(kBits, x), hn::Set(kBits, kMagnitudeBits)));
    const auto term = hn::ConvertTo(kSums, hn::Round(hn::Mul(hn::PromoteTo(tag, x), scale)));
    hn::StoreU(overwrites ? term : hn::Add(term, hn::LoadU(kSums, sums + at)), kSums, sums + at);
  }
  first = at;
  return hn::GetLane(hn::MaxOfLanes(kBits, largest));
}

}  // namespace

void fixed_point_add(Workers& workers, const FixedPointAdd& call) {
  workers.for_pieces(call.x.rows, call.x.cols, [&](int64_t /*row*/, Range cols) {
    if (call.x.dtype == DType::i64) {
      auto* sums = call.sums.as<uint64_t>();
      for (int64_t i = cols.begin; i < cols.end; ++i)
        sums[i] = call.x.as<uint64_t>()[i] + (call.overwrites ? 0 : sums[i]);
      return;
    }
    int32_t own = add_vectors(hn::ScalableTag<double>(), call, cols.begin, cols.end);
    own = std::max(own, add_vectors(hn::CappedTag<double, 1>(), call, cols.begin, cols.end));
    const std::atomic_ref largest(*call.largest.as<int32_t>());
    for (int32_t seen = largest; seen < own && !largest.compare_exchange_weak(seen, own);) {
    }
  });
}

void fixed_point_read(Workers& workers, const FixedPointRead& call) {
  const double scale = std::ldexp(1.0, call.unit);
  workers.for_pieces(call.sums.rows, call.sums.cols, [&](int64_t /*row*/, Range cols) {
    const int64_t* sums = call.sums.as<int64_t>();
    auto* y = call.y.as<float>();
    FixedPointTotals totals;
    for (int64_t i = cols.begin; i < cols.end; ++i) {
      y[i] = static_cast<float>(static_cast<double>(sums[i]) * scale);
      totals.add(sums[i], static_cast<uint64_t>(static_cast<__int128>(sums[i]) * sums[i] >> 64));
    }
    for (int i = 0; call.totals && i < FixedPointRead::kTotals; ++i)
      std::atomic_ref(call.totals.as<uint64_t>()[i]).fetch_add(totals[i], std::memory_order_relaxed);
  });
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
