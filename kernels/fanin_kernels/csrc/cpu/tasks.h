// What the CPU's two ways of running a stage share. Each defines `run_task`.
#pragma once

#include "cpu/value.h"

namespace fanin {

// Adjacent rows often write adjacent edge ids, so threads that ran them together would fight over cache lines.
FANIN_INLINE i64 far_apart(i64 turn, i64 count) {
  const i64 part = count / 4;
  return turn < 4 * part ? turn % 4 * part + turn / 4 : turn;
}

}  // namespace fanin

#define FANIN_STAGE_KERNEL(Stage)                                                                   \
  extern "C" void fanin_kernel(const fanin::Args& __restrict args, fanin::i64 task, fanin::i64 tasks) { \
    fanin::run_task<Stage>(args, task, tasks);                                                      \
  }
