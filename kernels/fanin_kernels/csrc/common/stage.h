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

#include "common/phases.h"

namespace fanin {

// Here a worker has one row at a time. In cpu/abreast.h, these hold one for each lane.
using RowId = i64;
using Degree = i32;

FANIN_INLINE Real as_real(Degree degree) { return degree; }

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
