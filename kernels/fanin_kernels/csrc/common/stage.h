// The skeleton of every fused stage, shared by both devices. For each row:
//
//     begin -> accumulate each edge -> finish -> emit each edge
//
// A generated Stage supplies those steps; each device supplies a Walk over an item's edges.
//
// Work:     one worker owns one item and one tile of columns.
// Order:    a cut row leaves a partial state per item, and later launches merge them in a fixed tree.
//           No atomics and one writer per output, so reruns agree bit for bit at any thread count.
// Trusts:   indices are in range. They were checked when the relation was built.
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

struct Edge {
  i32 neighbour, id;
};

template <class Stage>
struct Edges {
  const i32* neighbours;
  const i32* ids;  // null when the edges were uploaded in this order

  FANIN_INLINE explicit Edges(const Args& args)
      : neighbours(tensor<i32>(args, kNeighboursAt)), ids(tensor<i32>(args, kEdgeIdsAt)) {}

  FANIN_INLINE Edge at(i32 position) const {
    return {Stage::kReadsNeighbour ? load_index(neighbours + position) : 0,
            Stage::kReadsEdgeId && ids ? load_index(ids + position) : position};
  }
};

template <class Stage, class Walk>
FANIN_INLINE void run_item(const Stage& stage, const Walk& walk, const Args& args, i32 index) {
  typename Stage::State state;  // set and copied a member at a time, which keeps it in registers
  if constexpr (!Stage::kWalksEdges) {
    auto own = stage.begin(index);
    stage.finish(state, own, index, 0, true);
  } else {
    const Item item = tensor<Item>(args, kItemsAt)[index];
    const i64 phase = Stage::kReduces ? args.size[kPhaseAt] : i64{kEmit};
    auto own = stage.begin(item.row);
    if constexpr (Stage::kReduces) {
      i32 degree = item.end - item.begin;
      if (phase == kAccumulate) {
        stage.start(state);
        walk.edges(stage, item, [&](const auto& in, Edge edge) FANIN_LAMBDA { stage.accumulate(state, own, in, edge); },
                   [&](Edge edge) FANIN_LAMBDA { stage.flush_accumulated(edge); });
        walk.combine(stage, state);
        if (item.cut >= 0) {
          if (walk.leads()) stage.copy(*walk.partial(index), state);
          return;
        }
      } else {
        const Cut cut = tensor<Cut>(args, kCutsAt)[item.cut];
        const i64 stride = args.size[kMergeStrideAt];
        degree = cut.degree;
        if (phase == kEmit) stage.copy(state, *walk.partial(cut.first_slot));
        else if (!merge_slots(stage, walk, cut, index, stride, state) || stride * kMergeFanIn < cut.slots) return;
      }
      stage.finish(state, own, item.row, degree, phase != kEmit && walk.leads());
    }
    if constexpr (Stage::kEmits) {
      if (phase != kMerge)
        walk.edges(stage, item, [&](const auto& in, Edge edge) FANIN_LAMBDA { stage.emit(own, in, edge); },
                   [&](Edge edge) FANIN_LAMBDA { stage.flush_emitted(edge); });
    }
  }
}

}  // namespace fanin
