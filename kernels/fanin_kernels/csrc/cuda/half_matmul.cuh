// common/typed_matmul.h on CUDA for float16 and bfloat16, on tensor cores.
//
// Work:     a block owns a kTileRows x kTileColumns tile of one item's result, and each warp kWarpRows x kWarpColumns
//           of it. Warps beyond the tile only fetch. Slabs are double-buffered as in cuda/typed_matmul.cuh.
// Numerics: sums and partials are float32, and a result is rounded once.
// Trusts:   kLeftWidth divides k and kRightWidth divides p, so that every pack is aligned and whole.
#pragma once

#include "cuda/fragments.cuh"
#include "cuda/typed_block.cuh"

namespace fanin {

template <bool> struct HalfType { using Type = Half; };
template <> struct HalfType<true> { using Type = BFloat16; };
using Stored = HalfType<kBFloat16>::Type;
using Piece = Fragment<Stored, !kOuter>;

constexpr int kWarpsAcross = kTileColumns / kWarpColumns, kWarpsDown = kTileRows / kWarpRows;
constexpr int kPiecesAcross = kWarpColumns / kFragmentSide, kPiecesDown = kWarpRows / kFragmentSide;
constexpr int kSkew = 8;  // moves a line of shared memory off its neighbour's banks
static_assert(kWarpsAcross * kWarpsDown * 32 <= kBlockThreads, "the warps cover the tile");

// In shared memory, a slab lies as it does in its tensor.
template <int kPackWidth, int kSize, bool kAlongDepth>
struct Slab : StagedSlab<Stored, kPackWidth, kSize, kAlongDepth> {
  static constexpr int kStride = (kAlongDepth ? kSlab : kSize) + kSkew;
  struct alignas(32) Shared {
    Stored lines[kAlongDepth ? kSize : kSlab][kStride];
    FANIN_INLINE const Stored* at(int place, int step) const { return kAlongDepth ? &lines[place][step] : &lines[step][place]; }
  };

  FANIN_INLINE void publish(Shared& shared) const {
    using Word = typename Pack<Stored, kPackWidth>::Word;
    FANIN_UNROLL for (int i = 0; i < Slab::kEach; ++i)
      if (Slab::exists(i))
        *reinterpret_cast<Word*>(&shared.lines[Slab::line_of(i)][Slab::along_line()]) = bit_cast<Word>(this->staged[i]);
  }
};

using LeftSlab = Slab<kLeftWidth, kTileRows, !kOuter>;
using RightSlab = Slab<kRightWidth, kTileColumns, false>;

union alignas(32) SharedTile {
  struct { LeftSlab::Shared left; RightSlab::Shared right; } slabs[2];
  float sums[kWarpsDown * kFragmentSide][kTileColumns + kSkew];  // one row of pieces from each warp
};

FANIN_INLINE void multiply_slab(const LeftSlab::Shared& left, const RightSlab::Shared& right, int top, int start,
                                Piece (&total)[kPiecesDown][kPiecesAcross]) {
  FANIN_SOME_UNROLL for (int step = 0; step < kSlab; step += Piece::kDepth) {
    Piece::Right of_right[kPiecesAcross];
    FANIN_UNROLL for (int n = 0; n < kPiecesAcross; ++n)
      Piece::load(of_right[n], right.at(start + n * kFragmentSide, step), RightSlab::kStride);
    FANIN_UNROLL for (int m = 0; m < kPiecesDown; ++m) {
      Piece::Left of_left;
      Piece::load(of_left, left.at(top + m * kFragmentSide, step), LeftSlab::kStride);
      FANIN_UNROLL for (int n = 0; n < kPiecesAcross; ++n) total[m][n].add(of_left, of_right[n]);
    }
  }
}

// Writes each warp's `turn`-th row of pieces, with adjacent threads on adjacent packs.
template <class Out>
FANIN_INLINE void write_sums(const SharedTile& shared, int turn, int rows, int columns, Out out) {
  struct alignas(kRightWidth > 2 ? 16 : 4 * kRightWidth) Sums { float at[kRightWidth]; };
  constexpr int kLine = kTileColumns / kRightWidth;
  const int column = threadIdx.x % kLine * kRightWidth;
  if (column >= columns) return;
  FANIN_NO_UNROLL for (int line = threadIdx.x / kLine; line < kWarpsDown * kFragmentSide; line += kBlockThreads / kLine) {
    const int m = line / kFragmentSide * kWarpRows + turn * kFragmentSide + line % kFragmentSide;
    if (m >= rows) return;
    const Sums sums = *reinterpret_cast<const Sums*>(&shared.sums[line][column]);
    out(m, [&](auto* row) { store_sums<kRightWidth>(sums.at, row + column); });
  }
}

template <class Left, class Right, class Out>
FANIN_INLINE void multiply_tile(int rows, int columns, int depth, Left left, Right right, Out out) {
  __shared__ SharedTile shared;
  LeftSlab a;
  RightSlab b;
  const int warp = threadIdx.x / 32, down = warp / kWarpsAcross;
  const int top = down * kWarpRows, start = warp % kWarpsAcross * kWarpColumns;
  const bool multiplies = down < kWarpsDown && top < rows && start < columns;
  Piece total[kPiecesDown][kPiecesAcross] = {};

  a.fetch(rows, 0, depth, left), b.fetch(columns, 0, depth, right);
  FANIN_NO_UNROLL for (int first = 0, half = 0; first < depth; first += kSlab, half ^= 1) {
    a.publish(shared.slabs[half].left), b.publish(shared.slabs[half].right);
    __syncthreads();
    a.fetch(rows, first + kSlab, depth, left), b.fetch(columns, first + kSlab, depth, right);
    if (multiplies) multiply_slab(shared.slabs[half].left, shared.slabs[half].right, top, start, total);
  }

  FANIN_UNROLL for (int m = 0; m < kPiecesDown; ++m) {
    if (m * kFragmentSide >= rows) return;
    __syncthreads();  // the sums take the place of the slabs, or of the last turn's
    FANIN_UNROLL for (int n = 0; n < kPiecesAcross; ++n)
      if (multiplies) total[m][n].store(&shared.sums[down * kFragmentSide][start + n * kFragmentSide], kTileColumns + kSkew);
    __syncthreads();
    write_sums(shared, m, rows, columns, out);
  }
}

}  // namespace fanin

extern "C" __global__ void __launch_bounds__(fanin::kBlockThreads, fanin::kMinBlocks)
    fanin_kernel(const __grid_constant__ fanin::Args args) {
  fanin::run_typed_block<fanin::Stored>(args);
}
