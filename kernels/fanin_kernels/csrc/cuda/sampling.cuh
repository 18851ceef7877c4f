// common/sampling.h on CUDA, with a thread for each row of a relation that has no waiting appends.
//
// One launch counts each row's slots. A second, which is given their running sum, fills them.
#pragma once

#include "cuda/value.cuh"

#define FANIN_LOWEST_BIT(x) (__ffsll(x) - 1)
#include "common/sampling.h"

// The positions mirror structure/device_search.py.
extern "C" __global__ void __launch_bounds__(fanin::kBlockRows) fanin_kernel(const __grid_constant__ fanin::Args args) {
  using namespace fanin;
  const i64 query = i64{blockIdx.x} * kBlockRows + threadIdx.x, *size = args.size;
  if (query >= size[0]) return;
  const Level level{tensor<i32>(args, 0), tensor<i32>(args, 1), tensor<i32>(args, 2), tensor<i64>(args, 3), tensor<double>(args, 4), 0};
  const Period period{tensor<i64>(args, 6), tensor<i64>(args, 7), size[1]};
  const Draw draw{size[3], size[4], size[5], size[6], size[7], tensor<i32>(args, 8), tensor<i32>(args, 9), i32(size[2])};
  const i32 row = tensor<i32>(args, 5)[query];
  const Span edges = Span{&level, level.rows[row], level.rows[row + 1]}.within(period, query);
  const i32 slots = draw.slots_for(row, edges.size());
  const i64* ends = tensor<i64>(args, 10);
  if (!ends) {
    tensor<i32>(args, 11)[query] = slots;
    return;
  }
  const i64 first = ends[query] - slots;
  for (i32 i = 0; i < slots; ++i) tensor<i32>(args, 11)[first + i] = i32(query);
  draw_row(draw, row, edges, slots, tensor<i32>(args, 13) + first, tensor<i32>(args, 12) + first, tensor<i64>(args, 14) + 2 * first);
}
