// common/typed_matmul.h on CUDA, in plain multiply-adds: tensor cores would round the inputs.
//
// Work: a block owns a kTileRows x kTileColumns tile of one item's result, and each thread a grid of
//       kThreadRows x kThreadColumns within it. The next slab of both operands is read into registers
//       while this one is used, and shared memory holds two, so that a slab costs one barrier.
// Trusts: kWidth divides k and p, so that every pack is aligned and whole.
#pragma once

#include "cuda/value.cuh"

#include "common/typed_matmul.h"

namespace fanin {

constexpr int kAcross = kTileColumns / kThreadColumns, kDown = kTileRows / kThreadRows;
static_assert(kAcross * kDown == kBlockThreads, "the threads cover the tile");

// A thread's rows and columns come in runs of up to four, which it reads from shared memory in one load.
template <int kCount>
FANIN_INLINE int dealt(int thread, int threads, int i) {
  constexpr int kRun = kCount < 4 ? kCount : 4;
  return (i / kRun * threads + thread) * kRun + i % kRun;
}

// One operand's slab. Threads are adjacent along whichever axis is adjacent in memory.
template <int kSize, bool kAlongDepth>
struct Slab {
  static constexpr int kPacks = kSize * kSlab / kWidth, kEach = (kPacks + kBlockThreads - 1) / kBlockThreads;
  static constexpr int kLine = (kAlongDepth ? kSlab : kSize) / kWidth;
  struct alignas(16) Shared { Real at[kSlab][kSize + 4]; };  // padded off the same banks

  Pack<Real, kWidth> staged[kEach];

  static FANIN_INLINE bool exists(int i) { return kPacks % kBlockThreads == 0 || i * kBlockThreads + threadIdx.x < kPacks; }
  static FANIN_INLINE int line_of(int i) { return i * (kBlockThreads / kLine) + threadIdx.x / kLine; }
  static FANIN_INLINE int step_of(int i) { return kAlongDepth ? threadIdx.x % kLine * kWidth : line_of(i); }
  static FANIN_INLINE int place_of(int i) { return kAlongDepth ? line_of(i) : threadIdx.x % kLine * kWidth; }

  // Both operands are zero past the end of the depth, so no infinity meets a padding zero.
  template <class Address>
  FANIN_INLINE void fetch(int size, int first, int depth, Address address) {
    FANIN_UNROLL for (int i = 0; i < kEach; ++i) {
      staged[i] = {};
      if (exists(i) && place_of(i) < size && step_of(i) < depth - first) staged[i].load(address(place_of(i), first + step_of(i)));
    }
  }

  FANIN_INLINE void publish(Shared& shared) const {
    FANIN_UNROLL for (int i = 0; i < kEach; ++i)
      FANIN_UNROLL for (int j = 0; j < kWidth; ++j)
        if (exists(i)) shared.at[step_of(i) + kAlongDepth * j][place_of(i) + !kAlongDepth * j] = staged[i].item[j];
  }
};

// out(m)[n] = the sum over d of *left(m, d) * *right(n, d)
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
    Real* row = out(row_of(m));
    FANIN_UNROLL for (int n = 0; n < kThreadColumns; n += kStored) {
      Pack<Real, kStored> pack;
      FANIN_UNROLL for (int j = 0; j < kStored; ++j) pack.item[j] = total[m][n + j];
      if (column_of(n) < columns) pack.store(row + column_of(n), false);
    }
  }
}

}  // namespace fanin

// Blocks are numbered by item, or by cut when merging, then by band of rows, then by tile of columns.
extern "C" __global__ void __launch_bounds__(fanin::kBlockThreads, fanin::kMinBlocks)
    fanin_kernel(const __grid_constant__ fanin::Args args) {
  using namespace fanin;
  const TypedMatmul job(args);
  const u32 k = job.k, p = job.p;
  if (kOuter && job.merges) {
    const i64 elements = job.k * job.p, blocks = (elements + kBlockThreads - 1) / kBlockThreads;
    const i64 element = blockIdx.x % blocks * kBlockThreads + threadIdx.x;
    if (element < elements) job.merge(job.cuts[blockIdx.x / blocks], element);
    return;
  }
  const u32 tiles = (p + kTileColumns - 1) / kTileColumns, bands = kOuter ? (k + kTileRows - 1) / kTileRows : 1;
  const u32 index = blockIdx.x / tiles / bands, top = blockIdx.x / tiles % bands * kTileRows, left = blockIdx.x % tiles * kTileColumns;
  const Item item = job.items[index];
  const int count = item.end - item.begin;
  if constexpr (kOuter) {
    const auto row = [&](int d) { return u32(job.row(item.begin + d)); };
    multiply_tile(
        k - top, p - left, count, [&](int m, int d) { return job.x + top + m + u64{row(d)} * k; },
        [&](int n, int d) { return job.y + left + n + u64{row(d)} * p; },
        [&](int m) { return job.outer_product_of(index) + u64{top + m} * p + left; });
  } else if (count > 0) {
    __shared__ u32 rows[kTileRows];  // looked up once, not once a slab
    for (int m = threadIdx.x; m < count; m += kBlockThreads) rows[m] = job.row(item.begin + m);
    __syncthreads();
    const Real* weights = job.y + item.row * job.k * job.p + left;
    multiply_tile(
        count, p - left, k, [&](int m, int d) { return job.x + d + u64{rows[m]} * k; },
        [&](int n, int d) { return weights + n + u64{u32(d)} * p; },
        [&](int m) { return job.out + left + u64{rows[m]} * p; });
  }
}
