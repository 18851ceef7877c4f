// What CUDA's two typed products share: which tile a block owns, and how its operands are fetched.
//
// The including file defines multiply_tile.
#pragma once

#include "cuda/value.cuh"

#include "common/typed_matmul.h"

namespace fanin {

// Row m, column n = the sum over d of *left(m, d) * *right(n, d). `out(m, write)` calls `write` with that row's address.
template <class Left, class Right, class Out>
FANIN_INLINE void multiply_tile(int rows, int columns, int depth, Left left, Right right, Out out);

// kSlab steps of one operand, in registers. Threads are adjacent along whichever axis is adjacent in memory.
template <class Stored, int kPackWidth, int kSize, bool kAlongDepth>
struct StagedSlab {
  static constexpr int kPacks = kSize * kSlab / kPackWidth, kEach = (kPacks + kBlockThreads - 1) / kBlockThreads;
  static constexpr int kLine = (kAlongDepth ? kSlab : kSize) / kPackWidth;
  static_assert(kBlockThreads % kLine == 0, "the threads cover whole lines");

  Pack<Stored, kPackWidth> staged[kEach];

  static FANIN_INLINE bool exists(int i) { return kPacks % kBlockThreads == 0 || i * kBlockThreads + threadIdx.x < kPacks; }
  static FANIN_INLINE int line_of(int i) { return i * (kBlockThreads / kLine) + threadIdx.x / kLine; }
  static FANIN_INLINE int along_line() { return threadIdx.x % kLine * kPackWidth; }
  static FANIN_INLINE int step_of(int i) { return kAlongDepth ? along_line() : line_of(i); }
  static FANIN_INLINE int place_of(int i) { return kAlongDepth ? line_of(i) : along_line(); }

  // Both operands are zero past the end of the depth, so no infinity meets a padding zero.
  template <class Address>
  FANIN_INLINE void fetch(int size, int first, int depth, Address address) {
    FANIN_UNROLL for (int i = 0; i < kEach; ++i) {
      staged[i] = {};
      if (exists(i) && place_of(i) < size && step_of(i) < depth - first) staged[i].load(address(place_of(i), first + step_of(i)));
    }
  }
};

template <int kCount, class Stored>
FANIN_INLINE void store_sums(const Real* sums, Stored* to) {
  Pack<Stored, kCount> pack;
  FANIN_UNROLL for (int j = 0; j < kCount; ++j) pack.item[j] = narrow_to<Stored>(sums[j]);
  pack.store(to, false);
}

// Blocks are numbered by item, or by cut when merging, then by band of rows, then by tile of columns.
template <class Stored>
FANIN_INLINE void run_typed_block(const Args& args) {
  const TypedProduct<Stored> job(args);
  const u32 k = job.k, p = job.p;
  if (kOuter && job.merges) {
    const i64 elements = job.k * job.p, blocks = (elements + kBlockThreads - 1) / kBlockThreads;
    const i64 element = blockIdx.x % blocks * kBlockThreads + threadIdx.x;
    const Cut cut = job.cuts[blockIdx.x / blocks];
    if (element < elements) job.out[cut.row * elements + element] = narrow_to<Stored>(job.merged(cut, element));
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
        [&](int m, auto write) {
          const u64 within = u64{top + m} * p + left;
          if constexpr (kSame<Stored, Real>) write(job.outer_product_of(index) + within);
          else if (item.cut < 0) write(job.out + item.row * job.k * job.p + within);
          else write(job.partials + index * job.k * job.p + within);
        });
  } else if (count > 0) {
    __shared__ u32 rows[kTileRows];  // looked up once, not once a slab
    for (int m = threadIdx.x; m < count; m += kBlockThreads) rows[m] = job.row(item.begin + m);
    __syncthreads();
    const Stored* weights = job.y + item.row * job.k * job.p + left;
    multiply_tile(
        count, p - left, k, [&](int m, int d) { return job.x + d + u64{rows[m]} * k; },
        [&](int n, int d) { return weights + n + u64{u32(d)} * p; },
        [&](int m, auto write) { write(job.out + left + u64{rows[m]} * p); });
  }
}

}  // namespace fanin
