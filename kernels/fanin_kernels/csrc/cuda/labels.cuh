// common/labels.h on CUDA, with a thread for each row.
#pragma once

#include "cuda/value.cuh"

#include "common/labels.h"

extern "C" __global__ void __launch_bounds__(fanin::kBlockRows) fanin_kernel(const __grid_constant__ fanin::Args args) {
  const fanin::i64 row = fanin::i64{blockIdx.x} * fanin::kBlockRows + threadIdx.x;
  if (row < args.size[0]) fanin::relabel(args, row);
}
