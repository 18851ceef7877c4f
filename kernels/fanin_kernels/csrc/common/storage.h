// How tensors hold numbers. The 16-bit conversions take a scalar or a GCC vector, with the bits in 32-bit lanes.
#pragma once

#include "common/args.h"

namespace fanin {

struct Half { u16 bits; };
struct BFloat16 { u16 bits; };

template <class A, class B> constexpr bool kSame = false;
template <class A> constexpr bool kSame<A, A> = true;

template <class T>
FANIN_INLINE T* tensor(const Args& args, int position) { return static_cast<T*>(args.tensor[position]); }

template <class To, class From>
FANIN_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast keeps the size");
  To to;
  FANIN_COPY(&to, &from, sizeof(To));
  return to;
}

// Rounds to nearest even. A NaN is made quiet first, or the carry could turn it into an infinity.
template <class Bits, class Float>
FANIN_INLINE Bits float_to_bfloat16(Float x) {
  const Bits bits = bit_cast<Bits>(x);
  return (x != x ? bits | 0x400000u : bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
}

// The next two serve processors with no conversion instruction.
template <class Float, class Bits>
FANIN_INLINE Float half_to_float(Bits half) {
  const Bits magnitude = (half & 0x7fffu) << 13;
  const Bits rebased = bit_cast<Bits>(bit_cast<Float>(magnitude) * 5.192296858534828e33f);  // 2^112
  return bit_cast<Float>((magnitude >= 0x0f800000u ? magnitude | 0x7f800000u : rebased) | (half & 0x8000u) << 16);
}

template <class Bits, class Float>
FANIN_INLINE Bits float_to_half(Float x) {
  const Bits magnitude = bit_cast<Bits>(x) & 0x7fffffffu;
  // Adding 0.5 lines a subnormal's bits up with the bottom of the mantissa, and rounds it.
  const Bits subnormal = bit_cast<Bits>(bit_cast<Float>(magnitude) + 0.5f) - 0x3f000000u;
  const Bits normal = (magnitude - 0x38000000u + 0xfffu + ((magnitude >> 13) & 1u)) >> 13;
  const Bits overflow = x != x ? Bits{} + 0x7e00u : Bits{} + 0x7c00u;
  const Bits finite = magnitude < 0x38800000u ? subnormal : normal;
  return (magnitude >= 0x47800000u ? overflow : finite) | ((bit_cast<Bits>(x) >> 16) & 0x8000u);
}

}  // namespace fanin
