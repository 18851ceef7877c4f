// The functions of int64, written once for both devices. Sums and products wrap, as in torch.
//
// On the CPU, an Integer has lanes of 64 bits only where Real is double. The compiler sees to that.
#pragma once

namespace fanin {

FANIN_INLINE Integer splat_integer(i64 x) { return static_cast<IntegerLane>(x) + Integer{}; }

namespace op {

// A constant, from its upper and lower 32 bits.
FANIN_INLINE Integer integer(Value upper, Value lower) {
  return (Integer)((Wrapping)convert<Integer>(upper) << 16 << 16) + convert<Integer>(lower);
}

FANIN_INLINE Integer add(Integer a, Integer b) { return (Integer)((Wrapping)a + (Wrapping)b); }
FANIN_INLINE Integer sub(Integer a, Integer b) { return (Integer)((Wrapping)a - (Wrapping)b); }
FANIN_INLINE Integer mul(Integer a, Integer b) { return (Integer)((Wrapping)a * (Wrapping)b); }
FANIN_INLINE Integer neg(Integer a) { return sub(Integer{}, a); }
FANIN_INLINE Integer maximum(Integer a, Integer b) { return b > a ? b : a; }
FANIN_INLINE Integer minimum(Integer a, Integer b) { return b < a ? b : a; }
FANIN_INLINE Integer where(Value condition, Integer a, Integer b) { return condition != 0 ? a : b; }
FANIN_INLINE Integer relu(Integer a) { return maximum(a, Integer{}); }
FANIN_INLINE Integer abs(Integer a) { return a < 0 ? neg(a) : a; }
FANIN_INLINE Integer sign(Integer a) { return minimum(maximum(a, splat_integer(-1)), splat_integer(1)); }
FANIN_INLINE Integer floor(Integer a) { return a; }

// Both round down, as Python's do. A divisor of 0 gives 0, as in NumPy. It would trap, and so can -1.
FANIN_INLINE Integer remainder(Integer a, Integer b) {
  const Integer rest = a % ((b == 0) | (b == -1) ? splat_integer(1) : b);
  return (rest != 0) & ((rest ^ b) < 0) ? rest + b : rest;
}

FANIN_INLINE Integer floor_divide(Integer a, Integer b) {
  const auto traps = (b == 0) | (b == -1);
  const Integer divisor = traps ? splat_integer(1) : b, quotient = a / divisor;
  return traps ? mul(a, b) : (quotient * divisor != a) & ((a ^ b) < 0) ? quotient - 1 : quotient;
}

}  // namespace op
}  // namespace fanin
