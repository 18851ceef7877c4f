// common/sparse.h on the CPU, a row at a time through a dense scratch row.
//
// A row either pushes its products into the scratch row (Gustavson), or spreads itself there for the rows
// of b to pull from, whichever visits fewer entries. A product mostly pushes, and its gradients mostly pull.
#pragma once

#include "cpu/value.h"

#include "common/sparse.h"

namespace fanin {

struct Cell {
  Real value;
  i32 row;  // one more than the row that spread this value, or 0
};

struct SampledProduct {
  Rows a, b_by_j, b_by_k, c;
  const Real *a_values, *b_values;
  Real* out;
  Cell* scratch;

  FANIN_INLINE bool pushing_is_cheaper(i32 i) const {
    i64 balance = 0;
    for (i32 e = a.begin(i); e < a.end(i); ++e) balance += b_by_k.length(a.columns[e]);
    for (i32 at = c.begin(i); at < c.end(i) && balance > 0; ++at) balance -= b_by_j.length(c.columns[at]);
    return balance <= 0;
  }

  FANIN_INLINE void push(i32 i) const {
    for (i32 at = c.begin(i); at < c.end(i); ++at) scratch[c.columns[at]].value = 0;
    for (i32 e = a.begin(i); e < a.end(i); ++e) {
      const i32 k = a.columns[e];
      const Real weight = a_values[a.id(e)];
      if (!kProduct) scratch[k].value += weight;
      else for (i32 f = b_by_k.begin(k), end = b_by_k.end(k); f < end; ++f) scratch[b_by_k.columns[f]].value += weight * b_values[b_by_k.id(f)];
    }
    for (i32 at = c.begin(i); at < c.end(i); ++at) out[c.id(at)] = scratch[c.columns[at]].value;
  }

  FANIN_INLINE void pull(i32 i) const {
    for (i32 e = a.begin(i); e < a.end(i); ++e) {
      Cell& cell = scratch[a.columns[e]];
      cell = {(cell.row == i + 1 ? cell.value : 0) + a_values[a.id(e)], i + 1};
    }
    for (i32 at = c.begin(i); at < c.end(i); ++at) {
      Real total = 0;
      for (i32 f = b_by_j.begin(c.columns[at]), end = b_by_j.end(c.columns[at]); f < end; ++f) {
        const Cell cell = scratch[b_by_j.columns[f]];
        total += cell.row == i + 1 ? cell.value * b_values[b_by_j.id(f)] : 0;
      }
      out[c.id(at)] = total;
    }
  }
};

}  // namespace fanin

// Each task has a zeroed scratch row, and takes every `tasks`-th run of rows. The positions mirror sparse.py.
extern "C" void fanin_kernel(const fanin::Args& args, fanin::i64 task, fanin::i64 tasks) {
  using namespace fanin;
  constexpr i64 kRun = 32;
  const i64 rows = args.size[0], scratch_cells = args.size[1];
  const SampledProduct job{Rows(args, 0), Rows(args, 3), Rows(args, 6), Rows(args, 9), tensor<Real>(args, 12),
                           tensor<Real>(args, 13), tensor<Real>(args, 15), tensor<Cell>(args, 14) + task * scratch_cells};
  for (i64 first = task * kRun; first < rows; first += tasks * kRun) {
    for (i64 i = first; i < first + kRun && i < rows; ++i) {
      if (!kProduct || job.pushing_is_cheaper(i)) job.push(i);
      else job.pull(i);
    }
  }
}
