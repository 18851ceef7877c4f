// What cuda/fragments.cuh says in PTX, for a card with tensor cores. Without this file, the emulated card has none.
//
// A real fragment's layout is unspecified. Here an operand's says where its matrix is, and a lane holds eight adjacent sums.
// A launch fails on a misaligned matrix or stride, or if a warp's lanes do not all make the same call.
#define FANIN_ARCHITECTURE 800

namespace wmma {

struct Matrix { const unsigned short* at; short row_stride, column_stride; };

inline void require_one_warp(const void* matrix, unsigned long stride_bytes) {
  emulator_require_aligned(matrix, 32);
  emulator_require_aligned(reinterpret_cast<const void*>(stride_bytes), 16);
  const bool differs = __shfl_sync(~0u, matrix, 0) != matrix;
  emulator_require_aligned(reinterpret_cast<const void*>(differs), 2);
}

inline void load(unsigned* words, const void* from, int stride, bool by_row) {
  require_one_warp(from, stride * 2);
  *reinterpret_cast<Matrix*>(words) = {static_cast<const unsigned short*>(from), short(by_row ? stride : 1), short(by_row ? 1 : stride)};
}

template <int kWords>
float element(const Matrix& matrix, int row, int column) {
  const unsigned short bits = matrix.at[row * matrix.row_stride + column * matrix.column_stride];
  return kWords == 8 ? ptx_half_to_float(bits) : __builtin_bit_cast(float, unsigned{bits} << 16);
}

template <int kWords>
void multiply(float* sums, const unsigned* a, const unsigned* b, bool a_by_row) {
  const Matrix left = *reinterpret_cast<const Matrix*>(a), right = *reinterpret_cast<const Matrix*>(b);
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 8; ++i) {
    if ((left.column_stride == 1) != a_by_row) sums[i] = __builtin_nanf("");  // loaded for the other instruction
    for (int step = 0; step < 16; ++step)
      sums[i] += element<kWords>(left, lane / 2, step) * element<kWords>(right, step, lane % 2 * 8 + i);
  }
}

}  // namespace wmma

inline void ptx_load_a_row(unsigned* words, const void* from, int stride) { wmma::load(words, from, stride, true); }
inline void ptx_load_a_col(unsigned* words, const void* from, int stride) { wmma::load(words, from, stride, false); }
inline void ptx_load_b_row(unsigned* words, const void* from, int stride) { wmma::load(words, from, stride, true); }

template <int kWords>
void ptx_multiply_row_row(float* sums, const unsigned (&a)[kWords], const unsigned* b) { wmma::multiply<kWords>(sums, a, b, true); }

template <int kWords>
void ptx_multiply_col_row(float* sums, const unsigned (&a)[kWords], const unsigned* b) { wmma::multiply<kWords>(sums, a, b, false); }

inline void ptx_store_row(const float* sums, float* to, int stride) {
  wmma::require_one_warp(to, stride * 4);
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 8; ++i) to[lane / 2 * stride + lane % 2 * 8 + i] = sums[i];
}
