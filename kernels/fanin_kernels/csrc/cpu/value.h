// The CPU's Value: kLanes numbers of type Real in one vector register, and how they meet memory.
//
// The including file defines Real and kLanes. A few instructions are named in assembly, because
// <immintrin.h> alone takes longer to parse than a kernel takes to compile.
#pragma once

#define FANIN_INLINE inline __attribute__((always_inline))
#define FANIN_LAMBDA __attribute__((always_inline))
#define FANIN_UNROLL _Pragma("GCC unroll 64")
#define FANIN_NO_UNROLL
#define FANIN_SOME_UNROLL FANIN_NO_UNROLL
#define FANIN_COPY __builtin_memcpy

#include "common/storage.h"

#if defined(__AVX512F__)
#define FANIN_X86_BYTES 64
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define FANIN_X86_BYTES 32
#else
#define FANIN_X86_BYTES 0
#endif

namespace fanin {

template <class T, int kCount>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * kCount)));
};
template <class T, int kCount = kLanes>
using Vector = typename VectorOf<T, kCount>::Type;

template <int kBytes> struct WordOf { using Unsigned = u64; using Signed = i64; };
template <> struct WordOf<4> { using Unsigned = u32; using Signed = i32; };
template <> struct WordOf<2> { using Unsigned = u16; };
template <> struct WordOf<1> { using Unsigned = u8; };

using Value = Vector<Real>;
using IndexLane = WordOf<sizeof(Real)>::Signed;
using Index = Vector<IndexLane>;
using IntegerLane = IndexLane;
using Integer = Index;
using Wrapping = Vector<WordOf<sizeof(Real)>::Unsigned>;

template <class V> constexpr bool kInX86Register = sizeof(V) >= 16 && sizeof(V) <= FANIN_X86_BYTES;

FANIN_INLINE Real infinity() { return __builtin_inf(); }
FANIN_INLINE Value splat(Real x) { return x - Value{}; }  // subtracting keeps -0
FANIN_INLINE Index splat_index(IndexLane x) { return x + Index{}; }
FANIN_INLINE i32 load_index(const i32* at) { return *at; }

template <class To, class From>
FANIN_INLINE To convert(From x) { return __builtin_convertvector(x, To); }

// A lane of all ones is a NaN.
FANIN_INLINE Value nan_if_nan(Value x, Value test) { return (Value)((Index)x | (test != test)); }

template <class V>
FANIN_INLINE V mul_add(V a, V b, V c) {
  if constexpr (!kInX86Register<V>) return a * b + c;
  else if constexpr (sizeof(a[0]) == 4) asm("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  else asm("vfmadd231pd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
}

FANIN_INLINE Index lane_numbers() {
  Index numbers{};
  FANIN_UNROLL for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// Lane i of the result is lane from[i] of a followed by b.
FANIN_INLINE Value shuffle(Value a, Value b, Index from) {
#ifdef __clang__
  Value out;
  FANIN_UNROLL for (int lane = 0; lane < kLanes; ++lane)
    out[lane] = from[lane] < kLanes ? a[from[lane] % kLanes] : b[from[lane] % kLanes];
  return out;
#else
  return __builtin_shuffle(a, b, from);
#endif
}

// Fills the low bytes word by word: a memcpy into part of a vector would go through the stack.
template <class V, int kBytes>
FANIN_INLINE V load_bytes(const void* from) {
  if constexpr (kBytes == sizeof(V)) {
    V whole;
    FANIN_COPY(&whole, from, kBytes);
    return whole;
  } else {
    constexpr int kWordBytes = kBytes % 8 == 0 ? 8 : kBytes % 4 == 0 ? 4 : kBytes % 2 == 0 ? 2 : 1;
    using Word = typename WordOf<kWordBytes>::Unsigned;
    Vector<Word, sizeof(V) / kWordBytes> words{};
    FANIN_UNROLL for (int i = 0; i < kBytes / kWordBytes; ++i) {
      Word word;
      FANIN_COPY(&word, static_cast<const char*>(from) + i * kWordBytes, kWordBytes);
      words[i] = word;
    }
    return (V)words;
  }
}

using PackedHalves = Vector<u16, (kLanes < 8 ? 8 : kLanes)>;

template <class T, int kCount, class Floats = Vector<float>, class Bits = Vector<u32>>
FANIN_INLINE Floats load_halves(const T* from) {
  if constexpr (kInX86Register<Floats>) {
    const auto packed = load_bytes<PackedHalves, kCount * 2>(from);
    Bits bits;
    if constexpr (kSame<T, Half>) asm("vcvtph2ps %1, %0" : "=v"(bits) : "v"(packed));
    else asm("vpmovzxwd %1, %0" : "=v"(bits) : "v"(packed));
    return (Floats)(kSame<T, Half> ? bits : bits << 16);
  } else {
    const Bits bits = __builtin_convertvector((load_bytes<Vector<u16>, kCount * 2>(from)), Bits);
    return kSame<T, Half> ? half_to_float<Floats>(bits) : (Floats)(bits << 16);
  }
}

template <class T, class Floats>
FANIN_INLINE auto pack_halves(Floats x) {
  if constexpr (kSame<T, BFloat16> && kInX86Register<Floats> && sizeof(Floats) <= 32) {
    // GCC would narrow one lane at a time.
    const auto bits = float_to_bfloat16<Vector<u32>>(x);
    Vector<u32, 4> low{bits[0], bits[1], bits[2], bits[3]}, high = low;
    if constexpr (sizeof(bits) == 32) asm("vextracti128 $1, %1, %0" : "=x"(high) : "x"(bits));
    PackedHalves packed;
    asm("vpackusdw %2, %1, %0" : "=x"(packed) : "x"(low), "x"(high));
    return packed;
  } else if constexpr (kSame<T, BFloat16>) {
    return __builtin_convertvector(float_to_bfloat16<Vector<u32>>(x), Vector<u16>);
  } else if constexpr (kInX86Register<Floats>) {
    PackedHalves packed;
    asm("vcvtps2ph $0, %1, %0" : "=v"(packed) : "v"(x));
    return packed;
  } else {
    return __builtin_convertvector(float_to_half<Vector<u32>>(x), Vector<u16>);
  }
}

template <class T> constexpr bool kIsHalf = kSame<T, Half> || kSame<T, BFloat16>;

// Reads kCount numbers into the low lanes, as a Value or an Index.
template <class As, int kCount, class T>
FANIN_INLINE As load(const T* from) {
  if constexpr (kIsHalf<T>) return __builtin_convertvector((load_halves<T, kCount>(from)), As);
  else return __builtin_convertvector((load_bytes<Vector<T>, kCount * sizeof(T)>(from)), As);
}

template <int kCount, class T, class V>
FANIN_INLINE void store(T* to, V x) {
  if constexpr (kIsHalf<T>) {
    const auto packed = pack_halves<T>(__builtin_convertvector(x, Vector<float>));
    FANIN_COPY(to, &packed, kCount * sizeof(T));
  } else {
    const auto converted = __builtin_convertvector(x, Vector<T>);
    FANIN_COPY(to, &converted, kCount * sizeof(T));
  }
}

// The first `count` lanes, which are fewer than all. Nothing beyond them is touched, and the other lanes read as 0.
template <class V = Value>
FANIN_INLINE V load_first(const Real* from, i64 count) {
  V x{};
  if constexpr (!kInX86Register<V>) FANIN_COPY(&x, from, count * sizeof(Real));
#if FANIN_X86_BYTES == 64
  else asm("vmovups %1, %0%{%2%}%{z%}" : "=v"(x) : "m"(*(const V*)from), "Yk"(u16((1 << count * sizeof(Real) / 4) - 1)));
#elif FANIN_X86_BYTES == 32
  else asm("vmaskmovps %1, %2, %0" : "=x"(x) : "m"(*(const V*)from), "x"(lane_numbers() < IndexLane(count)));
#endif
  return x;
}

template <class V>
FANIN_INLINE void store_first(Real* to, V x, i64 count) {
#if FANIN_X86_BYTES == 64
  asm("vmovups %1, %0%{%2%}" : "+m"(*(V*)to) : "v"(x), "Yk"(u16((1 << count * sizeof(Real) / 4) - 1)));
#else
  FANIN_COPY(to, &x, count * sizeof(Real));  // a masked store is slower on some processors that have no AVX-512
#endif
}

template <class T> constexpr bool kCanStream = kSame<T, Real> && kInX86Register<Value>;

// A non-temporal store to an aligned address. Other threads see it after finish_streaming.
template <class T, class V>
FANIN_INLINE void stream(T* to, V x) {
  if constexpr (kCanStream<T>) asm("vmovntps %1, %0" : "=m"(*reinterpret_cast<V*>(to)) : "v"(x));
}

FANIN_INLINE void finish_streaming() {
#if FANIN_X86_BYTES
  asm volatile("sfence" ::: "memory");
#endif
}

template <class T>
FANIN_INLINE Value round_to(Value x) {
  T narrowed[kLanes];
  store<kLanes>(narrowed, x);
  return load<Value, kLanes>(narrowed);
}

}  // namespace fanin
