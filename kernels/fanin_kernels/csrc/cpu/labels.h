// common/labels.h on the CPU, with a task for each run of rows.
#pragma once

#include "cpu/value.h"

#include "common/labels.h"

extern "C" void fanin_kernel(const fanin::Args& args, fanin::i64 task, fanin::i64) {
  using namespace fanin;
  constexpr i64 kAhead = 12;  // rows. On a large graph, every label that is read would miss the cache
  const i64 rows = args.size[0];
  for (i64 row = task * kBlockRows; row < (task + 1) * kBlockRows && row < rows; ++row) {
    if (row + 2 * kAhead < rows) {
      const Poll later(args, row + 2 * kAhead), soon(args, row + kAhead);
      __builtin_prefetch(later.neighbours), __builtin_prefetch(later.neighbours + later.samples);
      for (u32 i = 0; i < soon.samples; ++i) __builtin_prefetch(soon.labels + soon.neighbours[i]);
    }
    relabel(args, row);
  }
}
