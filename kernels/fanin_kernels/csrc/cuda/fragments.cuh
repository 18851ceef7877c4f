// A warp's 16 x 16 piece of a product of halves, summed in float32: sums += left @ right, kDepth steps at a time.
//
// Work:   tensor cores where the card has them for the type, and plain multiply-adds where it has not.
//         PTX's wmma keeps to itself which lane holds what, so operands and sums pass through shared memory.
// Trusts: a whole warp makes each call, with the same arguments. A matrix starts at a multiple of 32 bytes,
//         and its stride, counted in numbers, is a multiple of 16 bytes.
#pragma once

#include "cuda/value.cuh"

#ifdef __CUDA_ARCH__

#define FANIN_ARCHITECTURE __CUDA_ARCH__

#define FANIN_FOUR(mode, x) mode(x[0]), mode(x[1]), mode(x[2]), mode(x[3])
#define FANIN_EIGHT(mode, x) FANIN_FOUR(mode, x), mode(x[4]), mode(x[5]), mode(x[6]), mode(x[7])

// A fragment of float16 has eight words, and one of bfloat16 four.
#define FANIN_WMMA_LOAD(name, matrix, layout)                                                                       \
  template <int kWords>                                                                                             \
  FANIN_INLINE void name(unsigned (&words)[kWords], const void* from, int stride) {                                 \
    const unsigned at = __cvta_generic_to_shared(from);                                                             \
    if constexpr (kWords == 8)                                                                                      \
      asm volatile("wmma.load." matrix ".sync.aligned." layout ".m16n16k16.shared.f16"                              \
                   " {%0,%1,%2,%3,%4,%5,%6,%7}, [%8], %9;"                                                          \
                   : FANIN_EIGHT("=r", words) : "r"(at), "r"(stride) : "memory");                                   \
    else                                                                                                            \
      asm volatile("wmma.load." matrix ".sync.aligned." layout ".m16n16k16.shared.bf16 {%0,%1,%2,%3}, [%4], %5;"    \
                   : FANIN_FOUR("=r", words) : "r"(at), "r"(stride) : "memory");                                    \
  }
FANIN_WMMA_LOAD(ptx_load_a_row, "a", "row")
FANIN_WMMA_LOAD(ptx_load_a_col, "a", "col")
FANIN_WMMA_LOAD(ptx_load_b_row, "b", "row")

#define FANIN_WMMA_MULTIPLY(name, layouts)                                                                          \
  template <int kWords>                                                                                             \
  FANIN_INLINE void name(float (&sums)[8], const unsigned (&a)[kWords], const unsigned (&b)[kWords]) {              \
    if constexpr (kWords == 8)                                                                                      \
      asm volatile("wmma.mma.sync.aligned." layouts ".m16n16k16.f32.f32 {%0,%1,%2,%3,%4,%5,%6,%7},"                 \
                   " {%8,%9,%10,%11,%12,%13,%14,%15}, {%16,%17,%18,%19,%20,%21,%22,%23}, {%0,%1,%2,%3,%4,%5,%6,%7};" \
                   : FANIN_EIGHT("+f", sums) : FANIN_EIGHT("r", a), FANIN_EIGHT("r", b));                           \
    else                                                                                                            \
      asm volatile("wmma.mma.sync.aligned." layouts ".m16n16k16.f32.bf16.bf16.f32 {%0,%1,%2,%3,%4,%5,%6,%7},"       \
                   " {%8,%9,%10,%11}, {%12,%13,%14,%15}, {%0,%1,%2,%3,%4,%5,%6,%7};"                                \
                   : FANIN_EIGHT("+f", sums) : FANIN_FOUR("r", a), FANIN_FOUR("r", b));                             \
  }
FANIN_WMMA_MULTIPLY(ptx_multiply_row_row, "row.row")
FANIN_WMMA_MULTIPLY(ptx_multiply_col_row, "col.row")

FANIN_INLINE void ptx_store_row(const float (&sums)[8], float* to, int stride) {
  const unsigned at = __cvta_generic_to_shared(to);
  asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 [%0], {%1,%2,%3,%4,%5,%6,%7,%8}, %9;"
               : : "r"(at), FANIN_EIGHT("f", sums), "r"(stride) : "memory");
}

#endif

namespace fanin {

constexpr int kFragmentSide = 16;

// The left operand lies by row or by column, and the right one and the sums by row. A lane holds 2 x 4 of the sums.
template <class Stored, bool kLeftByRow>
struct PlainFragment {
  static constexpr int kDepth = 1;
  struct Left { float at[2]; };
  struct Right { float at[4]; };

  float sums[8];

  static FANIN_INLINE int row_of(int i) { return threadIdx.x % 32 / 4 + 8 * i; }
  static FANIN_INLINE int column_of(int j) { return threadIdx.x % 4 * 4 + j; }

  static FANIN_INLINE void load(Left& left, const Stored* from, int stride) {
    FANIN_UNROLL for (int i = 0; i < 2; ++i) left.at[i] = widen<float>(from[row_of(i) * (kLeftByRow ? stride : 1)]);
  }

  static FANIN_INLINE void load(Right& right, const Stored* from, int) {
    FANIN_UNROLL for (int j = 0; j < 4; ++j) right.at[j] = widen<float>(from[column_of(j)]);
  }

  FANIN_INLINE void add(const Left& left, const Right& right) {
    FANIN_UNROLL for (int i = 0; i < 8; ++i) sums[i] = mul_add(left.at[i / 4], right.at[i % 4], sums[i]);
  }

  FANIN_INLINE void store(float* to, int stride) const {
    FANIN_UNROLL for (int i = 0; i < 8; ++i) to[row_of(i / 4) * stride + column_of(i % 4)] = sums[i];
  }
};

template <class Stored, bool kLeftByRow, class = void>
struct Fragment : PlainFragment<Stored, kLeftByRow> {};

#ifdef FANIN_ARCHITECTURE

// Tensor cores have taken float16 since sm_70, and bfloat16 since sm_80.
template <class Stored> struct OnTensorCores {};
template <> struct OnTensorCores<Half> { using Yes = void; };
#if FANIN_ARCHITECTURE >= 800
template <> struct OnTensorCores<BFloat16> { using Yes = void; };
#endif

template <class Stored, bool kLeftByRow>
struct Fragment<Stored, kLeftByRow, typename OnTensorCores<Stored>::Yes> {
  static constexpr int kDepth = 16, kWords = kSame<Stored, Half> ? 8 : 4;
  struct Left { u32 words[kWords]; };
  struct Right { u32 words[kWords]; };

  float sums[8];

  static FANIN_INLINE void load(Left& left, const Stored* from, int stride) {
    if constexpr (kLeftByRow) ptx_load_a_row(left.words, from, stride);
    else ptx_load_a_col(left.words, from, stride);
  }

  static FANIN_INLINE void load(Right& right, const Stored* from, int stride) { ptx_load_b_row(right.words, from, stride); }

  FANIN_INLINE void add(const Left& left, const Right& right) {
    if constexpr (kLeftByRow) ptx_multiply_row_row(sums, left.words, right.words);
    else ptx_multiply_col_row(sums, left.words, right.words);
  }

  FANIN_INLINE void store(float* to, int stride) const { ptx_store_row(sums, to, stride); }
};

#endif

}  // namespace fanin
