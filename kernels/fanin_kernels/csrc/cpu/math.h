// Transcendental functions on the CPU. Those that attention and gates lean on are vectorised;
// the rest call libm lane by lane.
#pragma once

#include "cpu/value.h"

namespace fanin {

constexpr bool kSingle = sizeof(Real) == 4;
constexpr int kMantissaBits = kSingle ? 23 : 52;
constexpr int kExponentBias = kSingle ? 127 : 1023;

FANIN_INLINE Value power_of_two(Index exponent) { return (Value)((exponent + kExponentBias) << kMantissaBits); }

// exp(x) = (1 + excess) * 2^exponent
struct SplitExp {
  Value excess;
  Index exponent;
};

FANIN_INLINE SplitExp split_exp(Value x) {
  // Adding 1.5 * 2^mantissa rounds to an integer, which then stands in the low bits.
  const Value rounder = splat(Real(3) * Real(u64{1} << (kMantissaBits - 1)));
  const Value shifted = mul_add(x, splat(1.4426950408889634), rounder);
  const Value whole = shifted - rounder;
  // ln 2 in two parts, the first short enough that its product is exact.
  constexpr double kLn2High = kSingle ? 0.693359375 : 0.6931471803691238;
  constexpr double kLn2Low = kSingle ? -2.1219444005469057e-4 : 1.9082149292705877e-10;
  const Value rest = mul_add(whole, splat(-kLn2Low), mul_add(whole, splat(-kLn2High), x));

  // Taylor's series: at |rest| <= ln(2) / 2 the next term is below half a unit in the last place.
  // Terms go in pairs, which halves the chain of dependent steps.
  constexpr int kDegree = kSingle ? 7 : 13;
  const Value square = rest * rest;
  double coefficient = kSingle ? 1 / 5040.0 : 1 / 6227020800.0;
  Value series{};
  FANIN_UNROLL for (int power = kDegree; power > 2; power -= 2) {
    const Value pair = mul_add(splat(coefficient), rest, splat(coefficient * power));
    series = power == kDegree ? pair : mul_add(series, square, pair);
    coefficient *= power * (power - 1);
  }
  return {mul_add(series, square, rest), (Index)shifted - (Index)rounder};
}

// For softmax. Results that would be subnormal are 0, which spares the processor its slow path.
FANIN_INLINE Value exp_nonpositive(Value x) {
  const auto [excess, exponent] = split_exp(x);
  const Value scale = power_of_two(exponent);
  return x < Real(kSingle ? -87 : -708) ? splat(0) : mul_add(excess, scale, scale);
}

namespace op {

FANIN_INLINE Value abs(Value x) { return (Value)((Index)x & ~(Index)splat(-0.0)); }

FANIN_INLINE Value clamp_keeping_nan(Value x, Real low, Real high) {
  x = x < low ? splat(low) : x;
  return x > high ? splat(high) : x;
}

FANIN_INLINE Value exp(Value x) {
  const auto [excess, exponent] = split_exp(clamp_keeping_nan(x, kSingle ? -105 : -746, kSingle ? 89 : 710));
  // Two factors reach subnormals and infinity, where one exponent would leave its range.
  const Index half = exponent >> 1;
  return (1 + excess) * power_of_two(half) * power_of_two(exponent - half);
}

FANIN_INLINE Value tanh(Value x) {
  const auto [excess, exponent] = split_exp(clamp_keeping_nan(2 * x, -40, 40));
  const Value scale = power_of_two(exponent);
  const Value exp_minus_one = mul_add(excess, scale, scale - 1);
  return exp_minus_one / (exp_minus_one + 2);
}

#define FANIN_LANE_BY_LANE(name, libm_name)                                                          \
  inline Value name(Value x) {                                                                       \
    for (int lane = 0; lane < kLanes; ++lane)                                                        \
      x[lane] = kSingle ? __builtin_##libm_name##f(x[lane]) : __builtin_##libm_name(x[lane]);        \
    return x;                                                                                        \
  }
FANIN_LANE_BY_LANE(log, log)
FANIN_LANE_BY_LANE(log1p, log1p)
FANIN_LANE_BY_LANE(expm1, expm1)
FANIN_LANE_BY_LANE(erf, erf)
FANIN_LANE_BY_LANE(sin, sin)
FANIN_LANE_BY_LANE(cos, cos)
FANIN_LANE_BY_LANE(floor, floor)
FANIN_LANE_BY_LANE(portable_sqrt, sqrt)

template <class V>
FANIN_INLINE V sqrt(V x) {
  if constexpr (!kInX86Register<V>) return portable_sqrt(x);
  else if constexpr (sizeof(x[0]) == 4) asm("vsqrtps %0, %0" : "+v"(x));
  else asm("vsqrtpd %0, %0" : "+v"(x));
  return x;
}

#define FANIN_PAIR_BY_PAIR(name)                                                                     \
  inline Value name(Value x, Value y) {                                                              \
    for (int lane = 0; lane < kLanes; ++lane)                                                        \
      x[lane] = kSingle ? __builtin_##name##f(x[lane], y[lane]) : __builtin_##name(x[lane], y[lane]); \
    return x;                                                                                        \
  }
FANIN_PAIR_BY_PAIR(pow)
FANIN_PAIR_BY_PAIR(fmod)

}  // namespace op
}  // namespace fanin
