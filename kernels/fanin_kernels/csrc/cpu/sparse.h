// common/sparse.h on the CPU, a row at a time through a dense scratch row.
//
// A row either pushes its products into the scratch row (Gustavson), or spreads itself there for the rows
// of b to pull from, whichever visits fewer entries. A product mostly pushes, and its gradients mostly pull.
#pragma once

#include "cpu/value.h"

#include "common/sparse.h"

namespace fanin {

struct SampledProduct {
  Rows a, b_by_j, b_by_k, c;
  const Real *a_values, *b_values;
  Real *out, *scratch;
  i32* spread_by;  // one more than the row that spread each value of the scratch row, or 0. Only pulling reads it.
  i64 a_entries;

  static constexpr i64 kAhead = 8;      // entries of a
  static constexpr i64 kPullStart = 4;  // finding a row of b and leaving its loop cost about this many entries

  FANIN_INLINE bool pushing_is_cheaper(i32 i) const {
    i64 balance = -kPullStart * c.length(i);
    for (i64 e = a.begin(i); e < a.end(i); ++e) {
      if (e + 2 * kAhead < a_entries) __builtin_prefetch(b_by_k.offsets + a.columns[e + 2 * kAhead]);
      balance += b_by_k.length(a.columns[e]);
    }
    for (i32 at = c.begin(i); at < c.end(i) && balance > 0; ++at) balance -= b_by_j.length(c.columns[at]);
    return balance <= 0;
  }

  FANIN_INLINE void push(i32 i) const {
    const i32 first = c.begin(i), last = c.end(i);
    for (i32 at = first; at < last; ++at) scratch[c.columns[at]] = 0;
    for (i64 e = a.begin(i); e < a.end(i); ++e) {
      const i32 k = a.columns[e];
      const Real weight = a_values[a.id(e)];
      if (!kProduct) {
        scratch[k] += weight;
        continue;
      }
      if (e + kAhead < a_entries) {
        const i32 soon = b_by_k.begin(a.columns[e + kAhead]);
        __builtin_prefetch(b_by_k.columns + soon);
        __builtin_prefetch(b_by_k.ids ? static_cast<const void*>(b_by_k.ids + soon) : b_values + soon);
      }
      const i32 begin = b_by_k.begin(k), end = b_by_k.end(k);
      if (b_by_k.ids) for (i64 f = begin; f < end; ++f) scratch[b_by_k.columns[f]] += weight * b_values[b_by_k.ids[f]];
      else for (i64 f = begin; f < end; ++f) scratch[b_by_k.columns[f]] += weight * b_values[f];
    }
    if (c.ids) for (i64 at = first; at < last; ++at) out[c.ids[at]] = scratch[c.columns[at]];
    else for (i64 at = first; at < last; ++at) out[at] = scratch[c.columns[at]];
  }

  FANIN_INLINE void pull(i32 i) const {
    for (i32 e = a.begin(i); e < a.end(i); ++e) {
      const i32 k = a.columns[e];
      scratch[k] = (spread_by[k] == i + 1 ? scratch[k] : 0) + a_values[a.id(e)];
      spread_by[k] = i + 1;
    }
    for (i32 at = c.begin(i); at < c.end(i); ++at) {
      Real total = 0;
      for (i32 f = b_by_j.begin(c.columns[at]), end = b_by_j.end(c.columns[at]); f < end; ++f) {
        const i32 k = b_by_j.columns[f];
        total += spread_by[k] == i + 1 ? scratch[k] * b_values[b_by_j.id(f)] : 0;
      }
      out[c.id(at)] = total;
    }
  }
};

}  // namespace fanin

// Each task has a zeroed scratch row, and takes every `tasks`-th run of rows. The positions mirror sparse.py.
extern "C" void fanin_kernel(const fanin::Args& args, fanin::i64 task, fanin::i64 tasks) {
  using namespace fanin;
  const i64 rows = args.size[0], cells = args.size[1], run = args.size[2];
  Real* scratch = tensor<Real>(args, 14) + task * 2 * cells;
  const SampledProduct job{Rows(args, 0), Rows(args, 3), Rows(args, 6), Rows(args, 9), tensor<Real>(args, 12),
                           tensor<Real>(args, 13), tensor<Real>(args, 15), scratch,
                           reinterpret_cast<i32*>(scratch + cells), Rows(args, 0).begin(rows)};
  for (i64 first = task * run; first < rows; first += tasks * run) {
    for (i64 i = first; i < first + run && i < rows; ++i) {
      if (!kProduct || job.pushing_is_cheaper(i)) job.push(i);
      else job.pull(i);
    }
  }
}
