// The elementwise functions that generated code calls by name, written once for both devices.
//
// A Value is a vector on the CPU and a scalar on CUDA. A truth value is 0 or 1.
// The transcendental functions are each device's own: cpu/math.h and cuda/value.cuh.
#pragma once

#include "common/integers.h"

namespace fanin::op {

template <class Mask>
FANIN_INLINE Value truth(Mask mask) { return mask ? splat(1) : splat(0); }

FANIN_INLINE Value add(Value a, Value b) { return a + b; }
FANIN_INLINE Value sub(Value a, Value b) { return a - b; }
FANIN_INLINE Value mul(Value a, Value b) { return a * b; }
FANIN_INLINE Value div(Value a, Value b) { return a / b; }
FANIN_INLINE Value neg(Value a) { return -a; }

// A NaN on either side wins.
FANIN_INLINE Value maximum(Value a, Value b) { return nan_if_nan(b > a ? b : a, b); }
FANIN_INLINE Value minimum(Value a, Value b) { return nan_if_nan(b < a ? b : a, b); }

template <class V> FANIN_INLINE Value lt(V a, V b) { return truth(a < b); }
template <class V> FANIN_INLINE Value le(V a, V b) { return truth(a <= b); }
template <class V> FANIN_INLINE Value gt(V a, V b) { return truth(a > b); }
template <class V> FANIN_INLINE Value ge(V a, V b) { return truth(a >= b); }
template <class V> FANIN_INLINE Value eq(V a, V b) { return truth(a == b); }
template <class V> FANIN_INLINE Value ne(V a, V b) { return truth(a != b); }
FANIN_INLINE Value logical_and(Value a, Value b) { return truth((a != 0) & (b != 0)); }
FANIN_INLINE Value logical_or(Value a, Value b) { return truth((a != 0) | (b != 0)); }
FANIN_INLINE Value logical_not(Value a) { return truth(a == 0); }
FANIN_INLINE Value where(Value condition, Value a, Value b) { return condition != 0 ? a : b; }

FANIN_INLINE Value relu(Value a) { return a < 0 ? splat(0) : a; }
FANIN_INLINE Value sign(Value a) { return truth(a > 0) - truth(a < 0); }
FANIN_INLINE Value rsqrt(Value a) { return 1 / sqrt(a); }
FANIN_INLINE Value sigmoid(Value a) { return 1 / (1 + exp(-a)); }

// Both round down, as Python's do.
FANIN_INLINE Value remainder(Value a, Value b) {
  const Value rest = fmod(a, b);
  return (rest != 0) & ((rest < 0) != (b < 0)) ? rest + b : rest;
}

FANIN_INLINE Value floor_divide(Value a, Value b) {
  const Value rest = fmod(a, b), quotient = (a - rest) / b - truth((rest != 0) & ((rest < 0) != (b < 0)));
  const Value whole = floor(quotient);
  return b == 0 ? a / b : whole + truth(quotient - whole > Real(0.5));
}

// An edge's share of its softmax group, given the group's Softmax::peak and Softmax::scale.
FANIN_INLINE Value softmax_weight(Value score, Value peak, Value scale) {
  return exp_nonpositive(-abs(score - peak)) * scale;
}

template <class Id>
FANIN_INLINE Value is_edge(Index winner, const Id& edge) { return truth(winner == splat_index(edge)); }

}  // namespace fanin::op
