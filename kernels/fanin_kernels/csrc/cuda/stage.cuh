// Runs a stage on CUDA.
//
// Work: a group of kLanes x kEdgeLanes lanes owns one head of one item, and the heads of an item are
//       neighbours in the warp. Column tiles are the grid's slow index. Narrow rows would leave lanes
//       idle, so there kEdgeLanes of them share out the edges and merge in a shuffle tree.
// Loads: kUnroll edges are fetched before the first is used. No shared memory, and no atomics.
#pragma once

#include "cuda/tile.cuh"

namespace fanin {

constexpr int kGroup = kLanes * kEdgeLanes;

template <class Stage>
struct Walk {
  using State = typename Stage::State;

  Edges<Stage> all;
  State* partials;
  i64 slot_stride;

  FANIN_INLINE int edge_lane() const { return threadIdx.x / kLanes % kEdgeLanes; }
  FANIN_INLINE bool leads() const { return edge_lane() == 0; }
  FANIN_INLINE State* partial(i64 slot) const { return partials + slot * slot_stride; }

  // Both partners merge the upper lane into the lower, so that they end with the same bits.
  FANIN_INLINE void combine(const Stage& stage, State& state) const {
    constexpr int kWords = sizeof(State) / sizeof(u32);
    FANIN_UNROLL for (int step = kLanes; step < kGroup; step *= 2) {
      u32 words[kWords];
      FANIN_COPY(words, &state, sizeof(State));
      FANIN_UNROLL for (u32& word : words) word = __shfl_xor_sync(group_mask<kGroup>(), word, step);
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
    FANIN_UNROLL for (int i = 0; i < kUnroll; ++i) if (i < remaining) fetched[i] = stage.fetch(edges[i]);
    FANIN_UNROLL for (int i = 0; i < kUnroll; ++i) if (i < remaining) visit(fetched[i], edges[i]);
  }

  template <class Visit>
  FANIN_INLINE void edges(const Stage& stage, const Item& item, Visit visit) const {
    const int count = (item.end - item.begin - edge_lane() + kEdgeLanes - 1) / kEdgeLanes;
    const auto read = [&](int i) { return i < count ? all.at(item.begin + edge_lane() + i * kEdgeLanes) : Edge{}; };
    if constexpr (kLanes < 4) {
      FANIN_NO_UNROLL for (int done = 0; done < count; done += kUnroll)
        visit_batch(stage, count - done, [&](int i) { return read(done + i); }, visit);
    } else {
      // The group reads kLanes edges in one load, a batch ahead, and passes them round.
      const int lane = threadIdx.x % kLanes;
      const auto from_lane = [](i32 x, int source) { return __shfl_sync(group_mask<kLanes>(), x, source, kLanes); };
      Edge next = read(lane);
      for (int base = 0; base < count; base += kLanes) {
        const Edge mine = next;
        next = read(base + kLanes + lane);
        FANIN_NO_UNROLL for (int done = 0; done < kLanes && base + done < count; done += kUnroll) {
          const auto edge_at = [&](int i) {
            return Edge{Stage::kReadsNeighbour ? from_lane(mine.neighbour, done + i) : 0,
                        Stage::kReadsEdgeId ? from_lane(mine.id, done + i) : 0};
          };
          visit_batch(stage, count - base - done, edge_at, visit);
        }
      }
    }
  }
};

template <class Stage>
FANIN_INLINE void run_thread(const Args& args) {
  const i64 group = (i64{blockIdx.x} * kBlockThreads + threadIdx.x) / kGroup;
  const i64 heads = args.size[kHeadTilesAt];
  const i64 index = heads == 1 ? group : group / heads, head = group - index * heads;
  if (index >= args.size[kCountAt]) return;

  const Stage stage(Tile(args, Stage::kOperands, head, blockIdx.y));
  const i64 tile = blockIdx.y * heads + head;
  auto* partials = tensor<typename Stage::State>(args, kPartialsAt) + tile * kLanes + threadIdx.x % kLanes;
  run_item(stage, Walk<Stage>{Edges<Stage>(args), partials, gridDim.y * heads * kLanes}, args, index);
}

}  // namespace fanin

// Naming one block per multiprocessor stops ptxas from spilling to reach an occupancy of its own choosing.
#define FANIN_STAGE_KERNEL(Stage)                                                  \
  extern "C" __global__ void __launch_bounds__(fanin::kBlockThreads, 1)            \
      fanin_kernel(const __grid_constant__ fanin::Args args) {                     \
    fanin::run_thread<Stage>(args);                                                \
  }
