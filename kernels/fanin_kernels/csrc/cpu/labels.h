// common/labels.h on the CPU, with a task for each run of rows.
#pragma once

#include "cpu/value.h"

#include "common/labels.h"

extern "C" void fanin_kernel(const fanin::Args& args, fanin::i64 task, fanin::i64) {
  using namespace fanin;
  for (i64 row = task * kBlockRows; row < (task + 1) * kBlockRows && row < args.size[0]; ++row) relabel(args, row);
}
