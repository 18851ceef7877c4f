// Runs a stage on the CPU.
//
// Work: a task is one tile of one chunk of items. Chunks hold about equal edges, and threads take
//       tasks as they come free. Tiles are the slower index, so one panel of the features stays cached.
#pragma once

#include "cpu/softmax.h"
#include "cpu/tile.h"

namespace fanin {

constexpr bool kIsOneNumber = kWidth * kValues == 1;
constexpr int kRowsAhead = kPrefetchDistance / 3;
constexpr i64 kLineIds = 16, kStreamAhead = 512;  // edges

// A graph with rows this long finds most of its neighbours in the cache, where a long prefetch would only push them out.
template <class Stage>
FANIN_INLINE i64 prefetch_distance(const Args& args) {
  const bool is_dense = args.size[kEdgesAt] >= kMaxItemEdges / 2 * args.size[kCountAt] && args.size[kPhaseAt] == kAccumulate;
  const bool reads_scattered_edges = Stage::kReadsEdgeId && args.tensor[kEdgeIdsAt];
  return is_dense && Stage::kReadsNeighbour && !reads_scattered_edges ? 8 + kPrefetchDistance / 8 : kPrefetchDistance;
}

template <class Stage>
struct Walk {
  using State = typename Stage::State;

  Edges<Stage> all;
  i64 num_edges, ahead;
  State* partials;
  i64 tiles;

  FANIN_INLINE bool leads() const { return true; }
  FANIN_INLINE State* partial(i64 slot) const { return partials + slot * tiles; }
  FANIN_INLINE void combine(const Stage&, State&) const {}

  template <class Visit, class Flush>
  FANIN_INLINE void edges(const Stage& stage, const Item& item, Visit visit, Flush) const {
    // The hardware falls behind on the streams that a long item reads straight through.
    if (item.end - item.begin >= kLineIds) {
      for (i64 position = item.begin + kStreamAhead; position < item.end + kStreamAhead && position < num_edges; position += kLineIds) {
        if (Stage::kReadsNeighbour) __builtin_prefetch(all.neighbours + position);
        if (Stage::kReadsEdgeId && all.ids) __builtin_prefetch(all.ids + position);
        else if (Stage::kReadsEdgeId) stage.prefetch(Edge{0, i32(position)});
      }
    }
    if (kIsOneNumber && !(Stage::kReadsEdgeId && all.ids)) {
      // With one number an edge, the processor runs far enough ahead by itself.
      for (i64 position = item.begin; position < item.end; ++position) {
        const Edge edge{Stage::kReadsNeighbour ? all.neighbours[position] : 0, i32(position)};
        visit(stage.fetch(edge), edge);
      }
      return;
    }
    // Looks past the end of the row on purpose: most rows are shorter than the distance.
    const i64 distance = item.end + ahead <= num_edges ? ahead : 0;
    for (i64 position = item.begin; position < item.end; ++position) {
      stage.prefetch(all.at(position + distance));
      const Edge edge = all.at(position);
      visit(stage.fetch(edge), edge);
    }
  }
};

// Adjacent rows often write adjacent edge ids, so threads that ran them together would fight over cache lines.
FANIN_INLINE i64 far_apart(i64 turn, i64 count) {
  const i64 part = count / 4;
  return turn < 4 * part ? turn % 4 * part + turn / 4 : turn;
}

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
    const Item* items = tensor<Item>(args, kItemsAt);
    Stage stage = stage_of(tile);  // not const, or GCC would keep it in memory and lose its constant strides
    Walk<Stage> walk{Edges<Stage>(args), args.size[kEdgesAt], prefetch_distance<Stage>(args),
                     tensor<typename Stage::State>(args, kPartialsAt) + tile, tiles};
    const i64 end = bounds[chunk + 1] < count ? bounds[chunk + 1] : count;
    for (i64 index = bounds[chunk]; index < end; ++index) {
      stage.prefetch_row(items[index + kRowsAhead < end ? index + kRowsAhead : index].row);
      if constexpr (Stage::kIsPlainSoftmax && kIsOneNumber) {
        if (args.size[kPhaseAt] != kMerge) {
          index = softmax_of_numbers(stage, walk, args, index, end) - 1;
          continue;
        }
      } else if constexpr (Stage::kIsPlainSoftmax) {
        if (items[index].cut < 0) {
          softmax_of_columns(stage, walk, items[index]);
          continue;
        }
      }
      run_item(stage, walk, args, index);
    }
  } else {
    // Nothing is gathered, so a task's few rows are read through before the next task's.
    for (i64 tile = 0; tile < tiles; ++tile) {
      Stage stage = stage_of(tile);
      for (i64 row = count * task / tasks, end = count * (task + 1) / tasks; row < end; ++row)
        run_item(stage, nullptr, args, row);
    }
  }
  finish_streaming();
}

}  // namespace fanin

#define FANIN_STAGE_KERNEL(Stage)                                                                       \
  extern "C" void fanin_kernel(const fanin::Args& __restrict args, fanin::i64 task, fanin::i64 tasks) { \
    fanin::run_task<Stage>(args, task, tasks);                                                          \
  }
