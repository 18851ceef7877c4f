// common/typed_matmul.h on CUDA, in plain multiply-adds: tensor cores would round the inputs.
//
// Work: a block owns a kTileRows x kTileColumns tile of one item's result, and each thread a grid of
//       8 columns within it. The next slab of both operands is read into registers while this one is used.
#pragma once

#include "cuda/value.cuh"

#include "common/typed_matmul.h"

namespace fanin {

constexpr int kSlab = 16, kThreadColumns = 8;
constexpr int kAcross = kTileColumns / kThreadColumns, kDown = kBlockThreads / kAcross, kThreadRows = kTileRows / kDown;

// A thread's rows and columns come in runs of four, which it reads from shared memory in one load.
FANIN_INLINE int dealt(int thread, int threads, int i) { return (i / 4 * threads + thread) * 4 + i % 4; }

// One operand's slab. Threads are adjacent along whichever axis is adjacent in memory.
template <int kSize, bool kAlongDepth>
struct Slab {
  static constexpr int kEach = kSize * kSlab / kBlockThreads;
  struct alignas(16) Shared { Real at[kSlab][kSize + 4]; };  // padded off the same banks

  Real staged[kEach];

  static FANIN_INLINE int step_of(int i) { return kAlongDepth ? threadIdx.x % kSlab : (i * kBlockThreads + threadIdx.x) / kSize; }
  static FANIN_INLINE int place_of(int i) { return kAlongDepth ? (i * kBlockThreads + threadIdx.x) / kSlab : threadIdx.x % kSize; }

  // Both operands are zero past the end of the depth, so no infinity meets a padding zero.
  template <class Address>
  FANIN_INLINE void fetch(int size, int first, int depth, Address address) {
    FANIN_UNROLL for (int i = 0; i < kEach; ++i)
      staged[i] = place_of(i) < size && step_of(i) < depth - first ? __ldg(address(place_of(i), first + step_of(i))) : 0;
  }

  FANIN_INLINE void publish(Shared& shared) const {
    FANIN_UNROLL for (int i = 0; i < kEach; ++i) shared.at[step_of(i)][place_of(i)] = staged[i];
  }
};

// *out(m, n) = the sum over d of *left(m, d) * *right(n, d)
template <class Left, class Right, class Out>
FANIN_INLINE void multiply_tile(int rows, int columns, int depth, Left left, Right right, Out out) {
  Slab<kTileRows, !kOuter> a;
  Slab<kTileColumns, false> b;
  __shared__ typename decltype(a)::Shared shared_a;
  __shared__ typename decltype(b)::Shared shared_b;
  const int across = threadIdx.x % kAcross, down = threadIdx.x / kAcross;
  Real total[kThreadRows][kThreadColumns] = {};

  a.fetch(rows, 0, depth, left), b.fetch(columns, 0, depth, right);
  for (int first = 0; first < depth; first += kSlab) {
    a.publish(shared_a), b.publish(shared_b);
    __syncthreads();
    a.fetch(rows, first + kSlab, depth, left), b.fetch(columns, first + kSlab, depth, right);
    if (dealt(down, kDown, 0) < rows && dealt(across, kAcross, 0) < columns) {
      _Pragma("unroll 4") for (int step = 0; step < kSlab; ++step) {
        Real of_b[kThreadColumns];
        FANIN_UNROLL for (int n = 0; n < kThreadColumns; ++n) of_b[n] = shared_b.at[step][dealt(across, kAcross, n)];
        FANIN_UNROLL for (int m = 0; m < kThreadRows; ++m) {
          const Real of_a = shared_a.at[step][dealt(down, kDown, m)];
          FANIN_UNROLL for (int n = 0; n < kThreadColumns; ++n) total[m][n] = mul_add(of_a, of_b[n], total[m][n]);
        }
      }
    }
    __syncthreads();
  }

  FANIN_UNROLL for (int m = 0; m < kThreadRows; ++m) {
    if (dealt(down, kDown, m) >= rows) continue;
    Real* row = out(dealt(down, kDown, m));
    FANIN_UNROLL for (int n = 0; n < kThreadColumns; ++n)
      if (dealt(across, kAcross, n) < columns) row[dealt(across, kAcross, n)] = total[m][n];
  }
}

}  // namespace fanin

// Blocks are numbered by item, or by cut when merging, then by band of rows, then by tile of columns.
extern "C" __global__ void __launch_bounds__(fanin::kBlockThreads, 1) fanin_kernel(const __grid_constant__ fanin::Args args) {
  using namespace fanin;
  const TypedMatmul job(args);
  const i64 k = job.k, p = job.p;
  if (job.merges) {
    const i64 blocks = (k * p + kBlockThreads - 1) / kBlockThreads;
    const i64 element = blockIdx.x % blocks * kBlockThreads + threadIdx.x;
    if (element < k * p) job.merge(job.cuts[blockIdx.x / blocks], element);
    return;
  }
  const u32 tiles = (p + kTileColumns - 1) / kTileColumns, bands = kOuter ? (k + kTileRows - 1) / kTileRows : 1;
  const i64 index = blockIdx.x / tiles / bands, top = blockIdx.x / tiles % bands * kTileRows, left = blockIdx.x % tiles * kTileColumns;
  const Item item = job.items[index];
  const int count = item.end - item.begin;
  if constexpr (kOuter) {
    multiply_tile(
        k - top, p - left, count, [&](int m, int d) { return job.x + job.row(item.begin + d) * k + top + m; },
        [&](int n, int d) { return job.y + job.row(item.begin + d) * p + left + n; },
        [&](int m) { return job.outer_product_of(index) + (top + m) * p + left; });
  } else if (count > 0) {
    multiply_tile(
        count, p - left, k, [&](int m, int d) { return job.x + job.row(item.begin + m) * k + d; },
        [&](int n, int d) { return job.y + (item.row * k + d) * p + left + n; },
        [&](int m) { return job.out + job.row(item.begin + m) * p + left; });
  }
}
