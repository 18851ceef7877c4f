// Runs a stage on the CPU.
//
// Work: a task is one tile of one chunk of items. Chunks hold about equal edges, and threads take
//       tasks as they come free. Tiles are the slower index, so one panel of the features stays cached.
#pragma once

#include "cpu/softmax.h"
#include "cpu/tasks.h"
#include "cpu/tile.h"

namespace fanin {

constexpr int kRowsAhead = kPrefetchDistance / 3;

template <class Stage>
struct Walk {
  using State = typename Stage::State;

  Edges<Stage> all;
  i64 last_edge;
  State* partials;
  i64 tiles;

  FANIN_INLINE bool leads() const { return true; }
  FANIN_INLINE State* partial(i64 slot) const { return partials + slot * tiles; }
  FANIN_INLINE void combine(const Stage&, State&) const {}

  template <class Visit, class Flush>
  FANIN_INLINE void edges(const Stage& stage, const Item& item, Visit visit, Flush) const {
    for (i64 position = item.begin; position < item.end; ++position) {
      // Looks past the end of the row on purpose: most rows are shorter than the distance.
      const i64 ahead = position + kPrefetchDistance;
      stage.prefetch(all.at(ahead < last_edge ? ahead : last_edge));
      const Edge edge = all.at(position);
      visit(stage.fetch(edge), edge);
    }
  }
};

template <class Stage>
FANIN_INLINE void run_task(const Args& args, i64 task, i64 tasks) {
  const i64 column_tiles = args.size[kColumnTilesAt], tiles = args.size[kHeadTilesAt] * column_tiles;
  const i64 count = args.size[kCountAt];
  const auto stage_of = [&](i64 tile) FANIN_LAMBDA {
    return Stage(Tile(args, Stage::kOperands, tile / column_tiles, tile % column_tiles));
  };
  if constexpr (Stage::kWalksEdges) {
    const i64 chunks = tasks / tiles, chunk = far_apart(task % chunks, chunks), tile = task / chunks;
    const i32* bounds = tensor<i32>(args, kChunksAt);
    const Stage stage = stage_of(tile);
    Walk<Stage> walk{Edges<Stage>(args), args.size[kEdgesAt] - 1,
                           tensor<typename Stage::State>(args, kPartialsAt) + tile, tiles};
    const i64 end = bounds[chunk + 1] < count ? bounds[chunk + 1] : count;
    for (i64 index = bounds[chunk]; index < end; ++index) {
      stage.prefetch_row(tensor<Item>(args, kItemsAt)[index + kRowsAhead < end ? index + kRowsAhead : index].row);
      // Not for rows of one number, which must have the bits that they have abreast.
      if constexpr (Stage::kIsPlainSoftmax && kWidth > 1) {
        if (const Item item = tensor<Item>(args, kItemsAt)[index]; item.cut < 0) {
          plain_softmax(stage, walk, item);
          continue;
        }
      }
      run_item(stage, walk, args, index);
    }
  } else {
    // Nothing is gathered, so a task's few rows are read through before the next task's.
    for (i64 tile = 0; tile < tiles; ++tile) {
      const Stage stage = stage_of(tile);
      for (i64 row = count * task / tasks, end = count * (task + 1) / tasks; row < end; ++row)
        run_item(stage, nullptr, args, row);
    }
  }
  finish_streaming();
}

}  // namespace fanin
