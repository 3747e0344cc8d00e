// Rows of any float type, read and written as fp32 vectors, so that each kernel's arithmetic is written once.
// Like every -inl.hpp file, it is included once for each instruction set.
#if defined(WEFT_CPU_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_CPU_ROWS_INL
#undef WEFT_CPU_ROWS_INL
#else
#define WEFT_CPU_ROWS_INL
#endif

#include <hwy/highway.h>

#include <cstring>

#include "core/tensor.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kF32;
constexpr hn::ScalableTag<int32_t> kI32;
constexpr hn::ScalableTag<uint32_t> kU32;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Words = hn::Vec<hn::ScalableTag<uint32_t>>;
using Mask = hn::Mask<hn::ScalableTag<float>>;
constexpr int64_t kLanes = hn::MaxLanes(kF32);

HWY_INLINE Floats splat(float value) { return hn::Set(kF32, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(kF32, from); }
HWY_INLINE void store(Floats values, float* to) { hn::StoreU(values, kF32, to); }
HWY_INLINE float sum_of(Floats values) { return hn::GetLane(hn::SumOfLanes(kF32, values)); }

// Highway's emulated fp16 conversions neither round to nearest nor keep infinities.
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
HWY_INLINE Floats load_fp16(const std::byte* from) {
  float values[kLanes];
  widen(from, DType::fp16, values, kLanes);
  return load(values);
}
HWY_INLINE void store_fp16(Floats values, std::byte* to) {
  float lanes[kLanes];
  store(values, lanes);
  narrow(lanes, to, DType::fp16, kLanes);
}
#else
constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kF16;
HWY_INLINE Floats load_fp16(const std::byte* from) {
  return hn::PromoteTo(kF32, hn::LoadU(kF16, reinterpret_cast<const hwy::float16_t*>(from)));
}
HWY_INLINE void store_fp16(Floats values, std::byte* to) {
  hn::StoreU(hn::DemoteTo(kF16, values), kF16, reinterpret_cast<hwy::float16_t*>(to));
}
#endif

constexpr hn::Rebind<uint16_t, hn::ScalableTag<float>> kU16;
HWY_INLINE Floats load_bf16(const std::byte* from) {
  const auto bits = hn::PromoteTo(kU32, hn::LoadU(kU16, reinterpret_cast<const uint16_t*>(from)));
  return hn::BitCast(kF32, hn::ShiftLeft<16>(bits));
}
// As to_bf16.
HWY_INLINE void store_bf16(Floats values, std::byte* to) {
  const Words bits = hn::BitCast(kU32, values);
  const Words odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kU32, 1));
  const Words nearest = hn::Add(hn::Add(bits, hn::Set(kU32, 0x7fff)), odd);
  const Words quiet = hn::Or(bits, hn::Set(kU32, 0x400000));
  const Words rounded = hn::IfThenElse(hn::RebindMask(kU32, hn::Eq(values, values)), nearest, quiet);
  hn::StoreU(hn::DemoteTo(kU16, hn::BitCast(kI32, hn::ShiftRight<16>(rounded))), kU16,
             reinterpret_cast<uint16_t*>(to));
}

// The columns that one vector covers: all its lanes, except at the end of a row.
struct Lanes {
  int64_t first = 0;
  int64_t count = kLanes;

  // Replaces the lanes past the end of the row.
  HWY_INLINE Floats pad(Floats values, float filler) const {
    return count == kLanes ? values : hn::IfThenElse(hn::FirstN(kF32, count), values, splat(filler));
  }
};

// Marks a lambda that is the body of a vector loop.
#ifndef WEFT_INLINE
#define WEFT_INLINE __attribute__((always_inline))
#endif

// The tail runs through the same code as the rest, so an element's result does not depend on its place.
template <class Body>
HWY_INLINE void for_lanes(int64_t count, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) body(Lanes{first, kLanes});
  if (first < count) body(Lanes{first, count - first});
}

// A row from some column on; absent if its tensor is. The branches on the type always go the same way, and
// hide behind the memory traffic.
class Row {
 public:
  HWY_INLINE Row(const Tensor& tensor, int64_t row, int64_t col = 0)
      : data_(tensor ? tensor.data + (row * tensor.stride + col) * size_of(tensor.dtype) : nullptr),
        dtype_(tensor.dtype) {}
  HWY_INLINE explicit Row(float* data) : Row(reinterpret_cast<std::byte*>(data), DType::fp32) {}

  HWY_INLINE explicit operator bool() const { return data_ != nullptr; }
  HWY_INLINE std::byte* data() const { return data_; }

  // Lanes past the end of the row read as zero.
  HWY_INLINE Floats operator[](Lanes at) const {
    if (at.count != kLanes) return load_tail(*this, at);
    if (HWY_LIKELY(dtype_ == DType::fp32)) return load(reinterpret_cast<const float*>(data_) + at.first);
    return dtype_ == DType::bf16 ? load_bf16(data_ + 2 * at.first) : load_fp16(data_ + 2 * at.first);
  }

  HWY_INLINE void set(Lanes at, Floats values) const {
    if (at.count != kLanes) {
      store_tail(*this, at, values);
    } else if (HWY_LIKELY(dtype_ == DType::fp32)) {
      store(values, reinterpret_cast<float*>(data_) + at.first);
    } else if (dtype_ == DType::bf16) {
      store_bf16(values, data_ + 2 * at.first);
    } else {
      store_fp16(values, data_ + 2 * at.first);
    }
  }

  HWY_INLINE void add(Lanes at, Floats values) const { set(at, hn::Add((*this)[at], values)); }

 private:
  HWY_INLINE Row(std::byte* data, DType dtype) : data_(data), dtype_(dtype) {}

  static HWY_NOINLINE Floats load_tail(Row row, Lanes at) {
    float whole[kLanes] = {};
    const int64_t size = size_of(row.dtype_);
    std::memcpy(whole, row.data_ + at.first * size, at.count * size);
    const auto* bytes = reinterpret_cast<const std::byte*>(whole);
    if (row.dtype_ == DType::fp32) return load(whole);
    return row.dtype_ == DType::bf16 ? load_bf16(bytes) : load_fp16(bytes);
  }

  static HWY_NOINLINE void store_tail(Row row, Lanes at, Floats values) {
    float whole[kLanes];
    auto* bytes = reinterpret_cast<std::byte*>(whole);
    store(values, whole);
    if (row.dtype_ == DType::bf16) store_bf16(values, bytes);
    if (row.dtype_ == DType::fp16) store_fp16(values, bytes);
    const int64_t size = size_of(row.dtype_);
    std::memcpy(row.data_ + at.first * size, whole, at.count * size);
  }

  std::byte* data_;
  DType dtype_;
};

inline void copy_row(Row from, Row to, int64_t count) {
  for_lanes(count, [&](Lanes at) WEFT_INLINE { to.set(at, from[at]); });
}

// Fills whole vectors of `to`, with zeros after `count`.
HWY_INLINE void widen_row(Row from, float* to, int64_t count) {
  for_lanes(count, [&](Lanes at) WEFT_INLINE { store(from[at], to + at.first); });
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
