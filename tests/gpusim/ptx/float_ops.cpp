// Floating-point arithmetic and all conversions, one lane at a time. Directed rounding is the host's:
// the handler sets the mode around these functions. Approximate functions are computed accurately.
#include <algorithm>
#include <cfenv>
#include <cmath>

#include "floats.hpp"
#include "fp8.hpp"
#include "machine.hpp"
#include "statement.hpp"

namespace weft::gpusim::ptx {

double widen(u64 bits, Type type) {
  if (type.bits == 64) return std::bit_cast<double>(bits);
  if (type.bits == 32) return std::bit_cast<float>(static_cast<u32>(bits));
  return type.kind == Type::bfloat ? widen_bf16(bits) : widen_f16(bits);
}

u64 narrow(double value, Type type) {
  if (type.bits == 64) return std::bit_cast<u64>(value);
  if (std::isnan(value)) return low_bits(all_lanes, type.bits - 1);
  if (type.bits == 32) return std::bit_cast<u32>(static_cast<float>(value));
  const int fraction_bits = type.kind == Type::bfloat ? 7 : 10;
  const int bias = type.kind == Type::bfloat ? 127 : 15;
  const u64 infinity = u64{2U * bias + 1} << fraction_bits;
  const u64 sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isinf(value)) return sign | infinity;
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  // The leading one, and any carry out of the fraction, add themselves to the exponent.
  const auto significand =
      static_cast<u64>(std::abs(std::nearbyint(std::ldexp(value, fraction_bits - exponent))));
  const u64 magnitude = (static_cast<u64>(exponent + bias - 1) << fraction_bits) + significand;
  if (magnitude < infinity) return sign | magnitude;
  const int mode = std::fegetround();
  const bool outwards = mode == FE_TONEAREST || mode == (sign != 0 ? FE_DOWNWARD : FE_UPWARD);
  return sign | (outwards ? infinity : infinity - 1);
}

namespace {

enum Operation : u8 {
  add,
  sub,
  mul,
  fma,
  mad,
  div,
  rcp,
  sqrt,
  rsqrt,
  abs,
  neg,
  min,
  max,
  copysign,
  ex2,
  lg2,
  sin,
  cos,
  tanh
};
constexpr std::string_view operation_names[] = {"add",  "sub",   "mul", "fma", "mad", "div", "rcp",
                                                "sqrt", "rsqrt", "abs", "neg", "min", "max", "copysign",
                                                "ex2",  "lg2",   "sin", "cos", "tanh"};

u32 arity(Operation operation) {
  if (operation == fma || operation == mad) return 3;
  return operation <= div || (operation >= min && operation <= copysign) ? 2 : 1;
}

bool is_subnormal(double value, Type type) {
  const double smallest_normal = type.bits == 64                              ? 0x1p-1022
                                 : type.bits == 16 && type.kind == Type::ieee ? 0x1p-14
                                                                              : 0x1p-126;
  return value != 0 && std::abs(value) < smallest_normal;
}

double read(u64 bits, Type type, bool flush) {
  const double value = widen(bits, type);
  return flush && is_subnormal(value, type) ? std::copysign(0.0, value) : value;
}

u64 write(double value, const Instruction& in, bool flush) {
  if (in.saturate) value = value > 0 ? std::min(value, 1.0) : 0.0;
  if (in.relu && value < 0) value = 0;
  const u64 bits = narrow(value, in.type);
  return flush && is_subnormal(widen(bits, in.type), in.type) ? bits & u64{1} << (in.type.bits - 1) : bits;
}

double fused(double a, double b, double c, Type type) {
  if (type.bits == 64) return std::fma(a, b, c);
  if (type.bits == 32) return std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
  // The product is exact. Rounding the sum to odd keeps the later rounding to 16 bits correct.
  const double product = a * b;
  const double sum = product + c;
  const double part = sum - product;
  const double error = (product - (sum - part)) + (c - part);
  const bool stays = !std::isfinite(sum) || error == 0 || (std::bit_cast<u64>(sum) & 1U) != 0;
  return stays ? sum : std::nextafter(sum, std::copysign(HUGE_VAL, error));
}

double extreme(double a, double b, bool smaller, bool keep_nan) {
  if (std::isnan(a) || std::isnan(b)) return keep_nan ? NAN : std::isnan(a) ? b : a;
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  return a_is_less == smaller ? a : b;
}

// A double has over twice a float's digits, so rounding twice changes no sum, product, quotient or root.
double evaluate(const Instruction& in, double a, double b, double c) {
  switch (static_cast<Operation>(in.mode)) {
    case add:
      return a + b;
    case sub:
      return a - b;
    case mul:
      return a * b;
    case fma:
    case mad:
      return fused(a, b, c, in.type);
    case div:
      return a / b;
    case rcp:
      return 1 / a;
    case sqrt:
      return std::sqrt(a);
    case rsqrt:
      return 1 / std::sqrt(a);
    case abs:
      return std::abs(a);
    case neg:
      return -a;
    case min:
    case max:
      return extreme(a, b, in.mode == min, in.combiner != 0);
    case copysign:
      return std::copysign(b, a);
    case ex2:
      return std::exp2(a);
    case lg2:
      return std::log2(a);
    case sin:
      return std::sin(a);
    case cos:
      return std::cos(a);
    case tanh:
      return std::tanh(a);
  }
  return NAN;
}

u128 arithmetic(const Instruction& in, const Inputs& x) {
  u64 result = 0;
  for (u32 shift = 0; shift < in.type.total_bits(); shift += in.type.bits) {
    const auto input = [&](u32 i) { return read(x[i] >> shift, in.type, in.flush); };
    result |= write(evaluate(in, input(0), input(1), input(2)), in, in.flush) << shift;
  }
  return result;
}

u128 classify(const Instruction& in, const Inputs& x) {
  const double value = widen(x[0], in.type);
  const bool subnormal = is_subnormal(value, in.type);
  const bool answers[] = {std::isfinite(value),
                          std::isinf(value),
                          !std::isnan(value),
                          std::isnan(value),
                          std::isfinite(value) && !subnormal,
                          subnormal};
  return answers[in.mode] ? 1 : 0;
}

s128 clamp_to(s128 value, Type type) {
  const s128 highest = (s128{1} << (type.bits - (type.is_signed() ? 1 : 0))) - 1;
  return std::clamp<s128>(value, type.is_signed() ? -highest - 1 : 0, highest);
}

u64 convert_integer(const Instruction& in, u64 bits) {
  bits = extend(bits, in.source_type);
  const s128 value = in.source_type.is_signed() ? s128{static_cast<s64>(bits)} : s128{bits};
  if (!in.type.is_float()) return extend(in.saturate ? clamp_to(value, in.type) : value, in.type);
  const auto exact = in.source_type.is_signed() ? static_cast<long double>(static_cast<s64>(bits))
                                                : static_cast<long double>(bits);
  return write(in.type == f32 ? static_cast<float>(exact) : static_cast<double>(exact), in, false);
}

u64 convert_float(const Instruction& in, u64 bits) {
  double value = read(bits, in.source_type, in.flush && in.source_type == f32);
  if (in.mode != 0) value = std::nearbyint(value);
  if (in.type.is_float()) return write(value, in, in.flush && in.type == f32);
  if (std::isnan(value))
    return in.type.bits == 64 || in.source_type == f64 ? extend(u64{1} << (in.type.bits - 1), in.type) : 0;
  return clamp_to(static_cast<s128>(std::clamp(value, -0x1p65, 0x1p65)), in.type);
}

u128 convert(const Instruction& in, const Inputs& x) {
  if (in.type.count == 2) return convert_float(in, x[0]) << 16U | convert_float(in, x[1]);
  return in.source_type.is_float() ? convert_float(in, x[0]) : convert_integer(in, x[0]);
}

u128 convert_to_e4m3(const Instruction& /*in*/, const Inputs& x) {
  const auto code = [](u128 bits) -> u32 {
    return narrow_to_finite_e4m3(std::bit_cast<float>(static_cast<u32>(bits)));
  };
  return code(x[0]) << 8U | code(x[1]);
}

bool take_rounding(Statement& s, Statement::Names names) {
  constexpr int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  const auto position = s.take_any(names);
  s.in.rounding = modes[position.value_or(0)];
  return position.has_value();
}

void take_result_modifiers(Statement& s) {
  s.in.flush = s.take("ftz");
  s.in.saturate = s.take("sat");
  s.in.relu = s.take("relu");
}

void decode_conversion(Statement& s) {
  Instruction& in = s.in;
  if (s.take("e4m3x2")) {
    in.type = {Type::untyped, 16};
    in.source_type = s.take_type();
    s.require(s.take("rn") && s.take("satfinite") && in.source_type == f32 && s.destination(in.type) == 1);
    s.sources(2, f32);
    in.scalar = convert_to_e4m3;
    return;
  }
  in.type = s.take_type();
  in.source_type = s.take_type();
  in.mode = take_rounding(s, {"rni", "rzi", "rmi", "rpi"}) ? 1 : 0;
  if (in.mode == 0) take_rounding(s, {"rn", "rz", "rm", "rp"});
  take_result_modifiers(s);
  s.require(s.destination(in.type) == 1);
  s.sources(in.type.count, in.source_type);
  in.scalar = convert;
}

}  // namespace

bool decode_float(Statement& s) {
  Instruction& in = s.in;
  if (s.name == "cvt") {
    decode_conversion(s);
    return true;
  }
  if (s.name == "testp") {
    in.mode = s.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
    in.type = s.take_type();
    s.destination(pred);
    s.sources(1, in.type);
    in.scalar = classify;
    return true;
  }
  const auto* found = std::ranges::find(operation_names, s.name);
  if (found == std::end(operation_names) || !s.has_float_type()) return false;
  const auto operation = static_cast<Operation>(found - operation_names);
  in.mode = operation;
  in.type = s.take_type();
  if (operation <= sqrt) take_rounding(s, {"rn", "rz", "rm", "rp"});
  if ((operation >= div && operation <= rsqrt) || operation >= ex2) s.take("approx");
  if (operation == div) s.take("full");
  if (operation == min || operation == max) in.combiner = s.take("NaN") ? 1 : 0;
  take_result_modifiers(s);
  s.require(s.destination(in.type) == 1);
  s.sources(arity(operation), in.type);
  in.scalar = arithmetic;
  return true;
}

}  // namespace weft::gpusim::ptx
