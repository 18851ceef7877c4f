// Runs a stage on CUDA.
//
// Work: a group of lanes owns one head of one item, and the heads of an item are neighbours in the warp.
//       kLanes of them share out the columns. Where items are long, the launch asks for several such sets,
//       which share out the edges and merge in a shuffle tree. Column tiles are the grid's slow index.
// Loads: kUnroll edges are fetched before the first is used. No shared memory, and no atomics.
// Warps: every shuffle is the whole warp's. A loop that shuffles runs until the warp's longest item ends, and lanes
//        with no edge or no item wait in it. Branches round a shuffle test a vote, which ptxas knows to be uniform.
#pragma once

#include "cuda/tile.cuh"

namespace fanin {

template <class Stage>
constexpr bool kLoopsShuffle = kSumsLanes || (kSharesEdges && (Stage::kReadsNeighbour || Stage::kReadsEdgeId));

template <class Stage>
constexpr bool kShuffles = kLoopsShuffle<Stage> || (kSpreads && Stage::kReduces);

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
      FANIN_UNROLL for (u32& word : words) word = __shfl_xor_sync(kWholeWarp, word, step);
      const State theirs = bit_cast<State>(words);
      const bool is_upper = threadIdx.x & step;
      const State upper = is_upper ? state : theirs;
      if (is_upper) state = theirs;
      stage.merge(state, upper);
    }
  }

  // Whether this lane takes another turn of a loop over edges.
  static FANIN_INLINE bool goes_on(bool has_edges) {
    return kLoopsShuffle<Stage> ? __any_sync(kWholeWarp, has_edges) : has_edges;
  }

  template <class EdgeAt, class Visit>
  FANIN_INLINE void visit_batch(const Stage& stage, int remaining, EdgeAt edge_at, Visit visit) const {
    constexpr bool kTriesWhole = kWholeBatches && kUnroll > 1;
    Edge edges[kUnroll];
    typename Stage::Fetched fetched[kUnroll];
    FANIN_UNROLL for (int i = 0; i < kUnroll; ++i) edges[i] = edge_at(i);
    if (kTriesWhole && (kSumsLanes ? __all_sync(kWholeWarp, remaining >= kUnroll) : remaining >= kUnroll)) {
      // With no branch between them, the edges' work interleaves.
      FANIN_UNROLL for (int i = 0; i < kUnroll; ++i) fetched[i] = stage.fetch(edges[i]);
      FANIN_UNROLL for (int i = 0; i < kUnroll; ++i) visit(fetched[i], edges[i]);
    } else if (kSumsLanes || !kLoopsShuffle<Stage> || remaining > 0) {
      constexpr int kMost = kUnroll - (kTriesWhole && !kSumsLanes);
      const auto has = [&](int i) { return (i == 0 && !kSumsLanes) || i < remaining; };
      FANIN_UNROLL for (int i = 0; i < kMost; ++i) stage.tile.only_if(has(i), [&] { fetched[i] = stage.fetch(edges[i]); });
      FANIN_UNROLL for (int i = 0; i < kMost; ++i) {
        if (kSumsLanes && i > 0 && !goes_on(has(i))) break;
        stage.tile.only_if(has(i), [&] { visit(fetched[i], edges[i]); });
      }
    }
  }

  // A compiler will not copy a vote to the foot of a loop, so the loops test there themselves.
  template <class Visit, class Flush>
  FANIN_INLINE void edges(const Stage& stage, const Item& item, Visit visit, Flush flush) const {
    const int count = (item.end - item.begin - edge_lane() + (1 << spread) - 1) >> spread;
    const auto read = [&](int i) { return i < count ? all.at(item.begin + edge_lane() + (i << spread)) : Edge{}; };
    if (!goes_on(count > 0)) return;
    if constexpr (!kSharesEdges) {
      int done = 0;
      FANIN_NO_UNROLL do {
        visit_batch(stage, count - done, [&](int i) { return read(done + i); }, visit);
        done += kUnroll;
      } while (goes_on(done < count));
    } else {
      // The lanes read an edge each, a batch ahead, and pass them round. Each then writes its own edge's numbers.
      const int lane = threadIdx.x % kLanes;
      const auto from_lane = [](i32 x, int source) { return __shfl_sync(kWholeWarp, x, source, kLanes); };
      Edge next = read(lane);
      int base = 0;
      FANIN_NO_UNROLL do {
        const Edge mine = next;
        next = read(base + kLanes + lane);
        stage.tile.own_edge = mine.id;
        const int batch = count - base < kLanes ? count - base : kLanes;
        int done = 0;
        FANIN_NO_UNROLL do {
          const auto edge_at = [&](int i) {
            return Edge{Stage::kReadsNeighbour ? from_lane(mine.neighbour, done + i) : 0,
                        Stage::kReadsEdgeId ? from_lane(mine.id, done + i) : 0};
          };
          visit_batch(stage, batch - done, edge_at, visit);
          done += kUnroll;
        } while (kUnroll < kLanes && goes_on(done < batch));
        if (base + lane < count) flush(mine);
        base += kLanes;
      } while (goes_on(base < count));
    }
  }
};

// What a lane holds when it has nothing to do. Any item with a negative row counts as this, so schedules can be padded.
FANIN_INLINE Item no_item() { return {-1, 0, 0, -1}; }

template <class Stage>
FANIN_INLINE Item item_at(const Args& args, i64 index) {
  if (index >= args.size[kCountAt]) return no_item();
  if (!Stage::kWalksEdges) return {i32(index), 0, 0, -1};
  const Item item = tensor<Item>(args, kItemsAt)[index];
  return item.row < 0 ? no_item() : item;
}

// run_item for a stage that shuffles. Where that returns, a lane here drops its item and stays with the warp.
template <class Stage>
FANIN_INLINE void run_with_warp(const Stage& stage, const Walk<Stage>& walk, const Args& args, i32 index, Item item) {
  const Tile& tile = stage.tile;
  typename Stage::State state{};
  typename Stage::Own own{};
  tile.only_if(item.row >= 0, [&] { own = stage.begin(item.row); });
  if constexpr (!Stage::kWalksEdges) {
    tile.only_if(item.row >= 0, [&] { stage.finish(state, own, item.row, 0, true); });
  } else {
    const i64 phase = Stage::kReduces ? args.size[kPhaseAt] : i64{kEmit};
    if constexpr (Stage::kReduces) {
      // Leaving, where no shuffle follows, saves registers in the loops.
      constexpr bool kMayLeave = !kSumsLanes && !(Stage::kEmits && kLoopsShuffle<Stage>);
      i32 degree = item.end - item.begin;
      if (phase == kAccumulate) {
        const auto accumulate = [&](const auto& in, Edge edge) {
          typename Stage::State next;
          stage.copy(next, state);
          stage.accumulate(next, own, in, edge);
          if (!tile.idle) stage.copy(state, next);
        };
        stage.start(state);
        walk.edges(stage, item, accumulate, [&](Edge edge) { stage.flush_accumulated(edge); });
        walk.combine(stage, state);
        if (item.cut >= 0) {
          if (walk.leads()) stage.copy(*walk.partial(index), state);
          if (kMayLeave) return;
          item = no_item();
        }
      } else if (item.row >= 0) {
        const Cut cut = tensor<Cut>(args, kCutsAt)[item.cut];
        const i64 stride = args.size[kMergeStrideAt];
        degree = cut.degree;
        if (phase == kEmit) {
          stage.copy(state, *walk.partial(cut.first_slot));
        } else if (!merge_slots(stage, walk, cut, index, stride, state) || stride * kMergeFanIn < cut.slots) {
          if (kMayLeave) return;
          item = no_item();
        }
      } else if (kMayLeave) {
        return;
      }
      tile.only_if(item.row >= 0, [&] { stage.finish(state, own, item.row, degree, phase != kEmit && walk.leads()); });
    }
    if constexpr (Stage::kEmits) {
      if (phase != kMerge)
        walk.edges(stage, item, [&](const auto& in, Edge edge) { stage.emit(own, in, edge); },
                   [&](Edge edge) { stage.flush_emitted(edge); });
    }
  }
}

template <class Stage>
FANIN_INLINE void run_thread(const Args& args) {
  const int spread = kSpreads ? args.size[kSpreadAt] : 0;
  const u64 group = (u64{blockIdx.x} * kBlockThreads + threadIdx.x) / kLanes >> spread;
  const u32 heads = kOneHead ? 1 : args.size[kHeadTilesAt];
  const i64 index = group / heads;
  const u32 head = group - index * heads;
  const Item item = item_at<Stage>(args, index);
  if (!kShuffles<Stage> && item.row < 0) return;

  const Stage stage(Tile(args, Stage::kOperands, head, blockIdx.y));
  const i64 tile = blockIdx.y * heads + head;
  auto* partials = tensor<typename Stage::State>(args, kPartialsAt) + tile * kLanes + threadIdx.x % kLanes;
  const Walk<Stage> walk{Edges<Stage>(args), partials, i64{gridDim.y} * heads * kLanes, spread};
  if constexpr (kShuffles<Stage>) run_with_warp(stage, walk, args, index, item);
  else run_item(stage, walk, args, index);
}

}  // namespace fanin

// Naming the blocks per multiprocessor stops ptxas from spilling to reach an occupancy of its own choosing.
#define FANIN_STAGE_KERNEL(Stage)                                                          \
  extern "C" __global__ void __launch_bounds__(fanin::kBlockThreads, fanin::kMinBlocks)    \
      fanin_kernel(const __grid_constant__ fanin::Args args) {                             \
    fanin::run_thread<Stage>(args);                                                        \
  }
