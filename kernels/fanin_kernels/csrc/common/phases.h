// What every way of running a stage shares: where its arguments are, and how a cut row's pieces are merged.
#pragma once

#include "common/functions.h"
#include "common/reducers.h"

namespace fanin {

// The positions in Args, mirrored in launch/stage.py.
enum TensorAt { kItemsAt, kCutsAt, kChunksAt, kNeighboursAt, kEdgeIdsAt, kOffsetsAt, kPartialsAt, kOperandsAt };
enum SizeAt { kPhaseAt, kMergeStrideAt, kCountAt, kEdgesAt, kSpreadAt, kHeadTilesAt, kColumnTilesAt, kColumnsAt, kStridesAt };

enum Phase { kAccumulate, kMerge, kEmit };

// One level of the merge tree. Returns false where this slot has nothing to do.
template <class Stage, class Walk>
FANIN_INLINE bool merge_slots(const Stage& stage, const Walk& walk, const Cut& cut, i32 slot, i64 stride,
                              typename Stage::State& state) {
  const i64 position = slot - cut.first_slot;
  if (stride >= cut.slots || (position & (stride * kMergeFanIn - 1)) != 0 || !walk.leads()) return false;
  stage.copy(state, *walk.partial(slot));
  const int later = u32(cut.slots - position - 1) / u32(stride), count = later < kMergeFanIn ? later : kMergeFanIn - 1;
  FANIN_SOME_UNROLL for (int i = 1; i <= count; ++i) stage.merge(state, *walk.partial(slot + i * stride));
  stage.copy(*walk.partial(slot), state);
  return true;
}

}  // namespace fanin
