// Runs a stage on CUDA.
//
// Work: a group of lanes owns one head of one item, and the heads of an item are neighbours in the warp.
//       kLanes of them share out the columns. Where items are long, the launch asks for several such sets,
//       which share out the edges and merge in a shuffle tree. Column tiles are the grid's slow index.
// Loads: kUnroll edges are fetched before the first is used. No shared memory, and no atomics.
#pragma once

#include "cuda/tile.cuh"

namespace fanin {

template <class Stage>
struct Walk {
  using State = typename Stage::State;

  Edges<Stage> all;
  State* partials;
  i64 slot_stride;
  int spread;  // log2 of the sets of lanes that share out the edges

  FANIN_INLINE int edge_lane() const { return threadIdx.x / kLanes & ((1 << spread) - 1); }
  FANIN_INLINE bool leads() const { return edge_lane() == 0; }
  FANIN_INLINE State* partial(i64 slot) const { return partials + slot * slot_stride; }

  // Both partners merge the upper lane into the lower, so that they end with the same bits.
  FANIN_INLINE void combine(const Stage& stage, State& state) const {
    constexpr int kWords = sizeof(State) / sizeof(u32);
    const int group = kLanes << spread;
    FANIN_NO_UNROLL for (int step = kLanes; step < group; step *= 2) {
      u32 words[kWords];
      FANIN_COPY(words, &state, sizeof(State));
      FANIN_UNROLL for (u32& word : words) word = __shfl_xor_sync(group_mask(group), word, step);
      const State theirs = bit_cast<State>(words);
      const bool is_upper = threadIdx.x & step;
      const State upper = is_upper ? state : theirs;
      if (is_upper) state = theirs;
      stage.merge(state, upper);
    }
  }

  template <class EdgeAt, class Visit>
  FANIN_INLINE void visit_batch(const Stage& stage, int remaining, EdgeAt edge_at, Visit visit) const {
    Edge edges[kUnroll];
    typename Stage::Fetched fetched[kUnroll];
    FANIN_UNROLL for (int i = 0; i < kUnroll; ++i) edges[i] = edge_at(i);
    if (kUnroll == 1 || (kWholeBatches && remaining >= kUnroll)) {  // with no branch between them, the edges' work interleaves
      FANIN_UNROLL for (int i = 0; i < kUnroll; ++i) fetched[i] = stage.fetch(edges[i]);
      FANIN_UNROLL for (int i = 0; i < kUnroll; ++i) visit(fetched[i], edges[i]);
    } else {
      constexpr int kMost = kUnroll - kWholeBatches;
      FANIN_UNROLL for (int i = 0; i < kMost; ++i) if (i == 0 || i < remaining) fetched[i] = stage.fetch(edges[i]);
      FANIN_UNROLL for (int i = 0; i < kMost; ++i) if (i == 0 || i < remaining) visit(fetched[i], edges[i]);
    }
  }

  template <class Visit, class Flush>
  FANIN_INLINE void edges(const Stage& stage, const Item& item, Visit visit, Flush flush) const {
    const int count = (item.end - item.begin - edge_lane() + (1 << spread) - 1) >> spread;
    const auto read = [&](int i) { return i < count ? all.at(item.begin + edge_lane() + (i << spread)) : Edge{}; };
    if constexpr (!kSharesEdges) {
      FANIN_NO_UNROLL for (int done = 0; done < count; done += kUnroll)
        visit_batch(stage, count - done, [&](int i) { return read(done + i); }, visit);
    } else {
      // The lanes read an edge each, a batch ahead, and pass them round. Each then writes its own edge's numbers.
      const int lane = threadIdx.x % kLanes;
      const auto from_lane = [](i32 x, int source) { return __shfl_sync(group_mask(kLanes), x, source, kLanes); };
      Edge next = read(lane);
      FANIN_NO_UNROLL for (int base = 0; base < count; base += kLanes) {
        const Edge mine = next;
        next = read(base + kLanes + lane);
        stage.tile.own_edge = mine.id;
        FANIN_NO_UNROLL for (int done = 0; done < kLanes && base + done < count; done += kUnroll) {
          const auto edge_at = [&](int i) {
            return Edge{Stage::kReadsNeighbour ? from_lane(mine.neighbour, done + i) : 0,
                        Stage::kReadsEdgeId ? from_lane(mine.id, done + i) : 0};
          };
          visit_batch(stage, count - base - done, edge_at, visit);
        }
        if (base + lane < count) flush(mine);
      }
    }
  }
};

template <class Stage>
FANIN_INLINE void run_thread(const Args& args) {
  const int spread = kSpreads ? args.size[kSpreadAt] : 0;
  const u64 group = (u64{blockIdx.x} * kBlockThreads + threadIdx.x) / kLanes >> spread;
  const u32 heads = kOneHead ? 1 : args.size[kHeadTilesAt];
  const i64 index = group / heads;
  const u32 head = group - index * heads;
  if (index >= args.size[kCountAt]) return;
  if (Stage::kWalksEdges && tensor<Item>(args, kItemsAt)[index].row < 0) return;  // it pads a schedule to a fixed size

  const Stage stage(Tile(args, Stage::kOperands, head, blockIdx.y));
  const i64 tile = blockIdx.y * heads + head;
  auto* partials = tensor<typename Stage::State>(args, kPartialsAt) + tile * kLanes + threadIdx.x % kLanes;
  run_item(stage, Walk<Stage>{Edges<Stage>(args), partials, i64{gridDim.y} * heads * kLanes, spread}, args, index);
}

}  // namespace fanin

// Naming the blocks per multiprocessor stops ptxas from spilling to reach an occupancy of its own choosing.
#define FANIN_STAGE_KERNEL(Stage)                                                          \
  extern "C" __global__ void __launch_bounds__(fanin::kBlockThreads, fanin::kMinBlocks)    \
      fanin_kernel(const __grid_constant__ fanin::Args args) {                             \
    fanin::run_thread<Stage>(args);                                                        \
  }
