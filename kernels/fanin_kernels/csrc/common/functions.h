// The elementwise functions that generated code calls by name, written once for both devices.
//
// A Value is a vector on the CPU and a scalar on CUDA. A truth value is 0 or 1.
// The transcendental functions are each device's own: cpu/math.h and cuda/value.cuh.
#pragma once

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

FANIN_INLINE Value lt(Value a, Value b) { return truth(a < b); }
FANIN_INLINE Value le(Value a, Value b) { return truth(a <= b); }
FANIN_INLINE Value gt(Value a, Value b) { return truth(a > b); }
FANIN_INLINE Value ge(Value a, Value b) { return truth(a >= b); }
FANIN_INLINE Value eq(Value a, Value b) { return truth(a == b); }
FANIN_INLINE Value ne(Value a, Value b) { return truth(a != b); }
FANIN_INLINE Value logical_and(Value a, Value b) { return truth((a != 0) & (b != 0)); }
FANIN_INLINE Value logical_or(Value a, Value b) { return truth((a != 0) | (b != 0)); }
FANIN_INLINE Value logical_not(Value a) { return truth(a == 0); }
FANIN_INLINE Value where(Value condition, Value a, Value b) { return condition != 0 ? a : b; }

FANIN_INLINE Value relu(Value a) { return a < 0 ? splat(0) : a; }
FANIN_INLINE Value sign(Value a) { return truth(a > 0) - truth(a < 0); }
FANIN_INLINE Value rsqrt(Value a) { return 1 / sqrt(a); }
FANIN_INLINE Value sigmoid(Value a) { return 1 / (1 + exp(-a)); }

// An edge's share of its softmax group, given the group's Softmax::peak and Softmax::scale.
FANIN_INLINE Value softmax_weight(Value score, Value peak, Value scale) {
  return exp_nonpositive(-abs(score - peak)) * scale;
}

template <class Id>
FANIN_INLINE Value is_edge(Index winner, const Id& edge) { return truth(winner == splat_index(edge)); }

}  // namespace fanin::op
