// common/sparse.h on CUDA, by intersecting sorted rows, which needs no scratch memory.
//
// Work: kLanes lanes own one entry of the result. They share out the shorter of its two rows,
//       search the longer for each column, and add up in a shuffle tree.
#pragma once

#include "cuda/value.cuh"

#include "common/sparse.h"

namespace fanin {

// The sum of `factor` times each of a row's entries in `column`.
FANIN_INLINE Real matches(const Rows& rows, const Real* values, i32 row, i32 column, Real factor) {
  const i32 end = rows.end(row);
  i32 low = rows.begin(row);
  for (i32 high = end; low < high;) {
    const i32 middle = low + (high - low) / 2;
    if (__ldg(rows.columns + middle) < column) low = middle + 1;
    else high = middle;
  }
  Real total = 0;
  for (; low < end && __ldg(rows.columns + low) == column; ++low) total = mul_add(factor, __ldg(values + rows.id(low)), total);
  return total;
}

FANIN_INLINE Real intersect(const Rows& few, const Real* few_values, i32 few_row, const Rows& many,
                            const Real* many_values, i32 many_row) {
  Real total = 0;
  for (i64 at = few.begin(few_row) + i64{threadIdx.x % kLanes}; at < few.end(few_row); at += kLanes)
    total += matches(many, many_values, many_row, __ldg(few.columns + at), __ldg(few_values + few.id(at)));
  return total;
}

// This lane's share of an entry. The positions mirror sparse.py.
FANIN_INLINE Real share_of(const Args& args, i64 entry) {
  const Rows a(args, 0), b(args, 3);
  const i32 i = __ldcs(tensor<i32>(args, 6) + entry), j = __ldcs(tensor<i32>(args, 7) + entry);
  const Real *a_values = tensor<Real>(args, 8), *b_values = tensor<Real>(args, 9);
  return !kProduct                    ? matches(a, a_values, i, j, 1)
         : a.length(i) <= b.length(j) ? intersect(a, a_values, i, b, b_values, j)
                                      : intersect(b, b_values, j, a, a_values, i);
}

}  // namespace fanin

extern "C" __global__ void __launch_bounds__(fanin::kBlockThreads) fanin_kernel(const __grid_constant__ fanin::Args args) {
  using namespace fanin;
  const i64 entry = (i64{blockIdx.x} * kBlockThreads + threadIdx.x) / kLanes;
  const bool live = entry < args.size[0];  // the other lanes stay for the shuffles
  Real total = live ? share_of(args, entry) : 0;
  FANIN_UNROLL for (int step = 1; step < kLanes; step *= 2) total += __shfl_xor_sync(kWholeWarp, total, step);
  if (live && threadIdx.x % kLanes == 0) tensor<Real>(args, 10)[entry] = total;
}
