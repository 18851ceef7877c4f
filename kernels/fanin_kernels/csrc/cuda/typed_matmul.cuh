// common/typed_matmul.h on CUDA for float32 and float64, in plain multiply-adds: tensor cores would round the inputs.
//
// Work: a block owns a kTileRows x kTileColumns tile of one item's result, and each thread a grid of
//       kThreadRows x kThreadColumns within it. The next slab of both operands is read into registers
//       while this one is used, and shared memory holds two, so that a slab costs one barrier.
// Trusts: kWidth divides k and p, so that every pack is aligned and whole.
#pragma once

#include "cuda/typed_block.cuh"

namespace fanin {

constexpr int kAcross = kTileColumns / kThreadColumns, kDown = kTileRows / kThreadRows;
static_assert(kAcross * kDown == kBlockThreads, "the threads cover the tile");

// A thread's rows and columns come in runs of up to four, which it reads from shared memory in one load.
template <int kCount>
FANIN_INLINE int dealt(int thread, int threads, int i) {
  constexpr int kRun = kCount < 4 ? kCount : 4;
  return (i / kRun * threads + thread) * kRun + i % kRun;
}

// In shared memory, a slab lies by depth.
template <int kSize, bool kAlongDepth>
struct Slab : StagedSlab<Real, kWidth, kSize, kAlongDepth> {
  struct alignas(16) Shared { Real at[kSlab][kSize + 4]; };  // padded off the same banks

  FANIN_INLINE void publish(Shared& shared) const {
    FANIN_UNROLL for (int i = 0; i < Slab::kEach; ++i)
      FANIN_UNROLL for (int j = 0; j < kWidth; ++j)
        if (Slab::exists(i))
          shared.at[Slab::step_of(i) + kAlongDepth * j][Slab::place_of(i) + !kAlongDepth * j] = this->staged[i].item[j];
  }
};

template <class Left, class Right, class Out>
FANIN_INLINE void multiply_tile(int rows, int columns, int depth, Left left, Right right, Out out) {
  Slab<kTileRows, !kOuter> a;
  Slab<kTileColumns, false> b;
  __shared__ typename decltype(a)::Shared shared_a[2];
  __shared__ typename decltype(b)::Shared shared_b[2];
  const auto row_of = [](int m) { return dealt<kThreadRows>(threadIdx.x / kAcross, kDown, m); };
  const auto column_of = [](int n) { return dealt<kThreadColumns>(threadIdx.x % kAcross, kAcross, n); };
  Real total[kThreadRows][kThreadColumns] = {};

  a.fetch(rows, 0, depth, left), b.fetch(columns, 0, depth, right);
  FANIN_NO_UNROLL for (int first = 0, half = 0; first < depth; first += kSlab, half ^= 1) {
    a.publish(shared_a[half]), b.publish(shared_b[half]);
    __syncthreads();
    a.fetch(rows, first + kSlab, depth, left), b.fetch(columns, first + kSlab, depth, right);
    if (row_of(0) >= rows) continue;
    FANIN_UNROLL for (int step = 0; step < kSlab; ++step) {
      Real of_b[kThreadColumns];
      FANIN_UNROLL for (int n = 0; n < kThreadColumns; ++n) of_b[n] = shared_b[half].at[step][column_of(n)];
      FANIN_UNROLL for (int m = 0; m < kThreadRows; ++m) {
        const Real of_a = shared_a[half].at[step][row_of(m)];
        FANIN_UNROLL for (int n = 0; n < kThreadColumns; ++n) total[m][n] = mul_add(of_a, of_b[n], total[m][n]);
      }
    }
  }

  constexpr int kStored = kWidth < kThreadColumns ? kWidth : kThreadColumns;
  FANIN_UNROLL for (int m = 0; m < kThreadRows; ++m) {
    if (row_of(m) >= rows) continue;
    out(row_of(m), [&](Real* row) {
      FANIN_UNROLL for (int n = 0; n < kThreadColumns; n += kStored)
        if (column_of(n) < columns) store_sums<kStored>(&total[m][n], row + column_of(n));
    });
  }
}

}  // namespace fanin

extern "C" __global__ void __launch_bounds__(fanin::kBlockThreads, fanin::kMinBlocks)
    fanin_kernel(const __grid_constant__ fanin::Args args) {
  fanin::run_typed_block<fanin::Real>(args);
}
