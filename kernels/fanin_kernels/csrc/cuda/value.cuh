// CUDA's Value: one number of type Real in a lane's register, and how it meets memory.
//
// The including file defines Real.
#pragma once

#define FANIN_INLINE __device__ __forceinline__
#define FANIN_LAMBDA
#define FANIN_UNROLL _Pragma("unroll")
#define FANIN_NO_UNROLL _Pragma("unroll 1")
#define FANIN_SOME_UNROLL _Pragma("unroll 4")
#define FANIN_COPY memcpy

#include "common/storage.h"
#include "cuda/ptx.cuh"

namespace fanin {

using Value = Real;
using Index = i32;
using IntegerLane = i64;
using Integer = i64;
using Wrapping = u64;

constexpr bool kSingle = sizeof(Real) == 4;

FANIN_INLINE Real infinity() { return bit_cast<float>(0x7f800000u); }
FANIN_INLINE Value splat(Real x) { return x; }
FANIN_INLINE Index splat_index(i32 x) { return x; }
FANIN_INLINE Value nan_if_nan(Value x, Value test) { return test != test ? test : x; }
FANIN_INLINE float mul_add(float a, float b, float c) { return fmaf(a, b, c); }
FANIN_INLINE double mul_add(double a, double b, double c) { return fma(a, b, c); }

template <class To, class From>
FANIN_INLINE To convert(From x) { return static_cast<To>(x); }

template <class As, class T>
FANIN_INLINE As widen(T x) {
  if constexpr (kSame<T, Half>) return ptx_half_to_float(x.bits);
  else if constexpr (kSame<T, BFloat16>) return bit_cast<float>(u32{x.bits} << 16);
  else return static_cast<As>(x);
}

template <class T, class From>
FANIN_INLINE T narrow_to(From x) {
  if constexpr (kSame<T, Half>) return {ptx_float_to_half(static_cast<float>(x))};
  else if constexpr (kSame<T, BFloat16>) return {static_cast<u16>(float_to_bfloat16<u32>(static_cast<float>(x)))};
  else return static_cast<T>(x);
}

template <class T>
FANIN_INLINE Value round_to(Value x) { return widen<Value>(narrow_to<T>(x)); }

template <int kBytes> struct WordOf { using Type = uint4; };
template <> struct WordOf<8> { using Type = uint2; };
template <> struct WordOf<4> { using Type = u32; };
template <> struct WordOf<2> { using Type = u16; };
template <> struct WordOf<1> { using Type = u8; };

// kCount adjacent numbers, moved by the widest loads and stores that their size allows.
// Trusts: the address is aligned to that size, or to 16 bytes.
template <class T, int kCount>
struct Pack {
  using Word = typename WordOf<sizeof(T) * kCount>::Type;
  static constexpr int kWords = sizeof(T) * kCount / sizeof(Word);

  T item[kCount];

  FANIN_INLINE void load(const T* from) {
    Word words[kWords];
    FANIN_UNROLL for (int i = 0; i < kWords; ++i) words[i] = __ldg(reinterpret_cast<const Word*>(from) + i);
    FANIN_COPY(item, words, sizeof(item));
  }

  FANIN_INLINE void store(T* to, bool streams) const {
    Word words[kWords];
    FANIN_COPY(words, item, sizeof(item));
    FANIN_UNROLL for (int i = 0; i < kWords; ++i) {
      if (streams) __stcs(reinterpret_cast<Word*>(to) + i, words[i]);
      else __stwb(reinterpret_cast<Word*>(to) + i, words[i]);
    }
  }
};

// The mask of every shuffle, so all 32 lanes must reach each one. A mask that is known only at run time
// is checked by four more instructions wherever it is used.
constexpr u32 kWholeWarp = 0xffffffffu;

namespace op {

#define FANIN_DEVICE_MATH(name, cuda_name) \
  FANIN_INLINE Value name(Value x) { return kSingle ? Value(::cuda_name##f(float(x))) : Value(::cuda_name(double(x))); }
FANIN_DEVICE_MATH(abs, fabs)
FANIN_DEVICE_MATH(exp, exp)
FANIN_DEVICE_MATH(tanh, tanh)
FANIN_DEVICE_MATH(log, log)
FANIN_DEVICE_MATH(log1p, log1p)
FANIN_DEVICE_MATH(expm1, expm1)
FANIN_DEVICE_MATH(erf, erf)
FANIN_DEVICE_MATH(sin, sin)
FANIN_DEVICE_MATH(cos, cos)
FANIN_DEVICE_MATH(floor, floor)
FANIN_DEVICE_MATH(sqrt, sqrt)

FANIN_INLINE Value pow(Value x, Value y) {
  return kSingle ? Value(::powf(float(x), float(y))) : Value(::pow(double(x), double(y)));
}

FANIN_INLINE Value fmod(Value x, Value y) {
  return kSingle ? Value(::fmodf(float(x), float(y))) : Value(::fmod(double(x), double(y)));
}

}  // namespace op

FANIN_INLINE Value exp_nonpositive(Value x) { return op::exp(x); }

}  // namespace fanin
