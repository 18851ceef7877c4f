// The items of a stage that is nothing but a softmax, from its operand 0 to its operand 1.
//
// Online, each score costs an exponential in both walks. With nothing else to reduce, the peak can be found first, and
// each exponential kept until the mass is known. The rules for NaN and infinities are those of `Softmax`.
// Trusts: an item has at most kMaxItemEdges.
#pragma once

#include "cpu/tile.h"

namespace fanin {

// Of a whole row.
template <class Stage, class Walk>
FANIN_INLINE void softmax_of_columns(const Stage& stage, const Walk& walk, const Item& item) {
  const Tile& tile = stage.tile;
  Value held[kMaxItemEdges][kValues];
  Softmax state[kValues];
  FANIN_UNROLL for (Softmax& each : state) each.start();
  i64 count = 0;
  walk.edges(stage, item, [&](const auto&, Edge edge) FANIN_LAMBDA {
    FANIN_UNROLL for (int j = 0; j < kValues; ++j) {
      const Value score = held[count][j] = tile.read<Value>(stage.a0, tile.fetch(stage.a0, edge.id), j);
      state[j].peak = score > state[j].peak ? score : state[j].peak;
    }
    ++count;
  }, nullptr);

  for (i64 i = 0; i < count; ++i)
    FANIN_UNROLL for (int j = 0; j < kValues; ++j) state[j].mass += held[i][j] = exp_nonpositive(held[i][j] - state[j].peak);

  Value scale[kValues];
  FANIN_UNROLL for (int j = 0; j < kValues; ++j) scale[j] = state[j].scale();
  for (i64 i = 0; i < count; ++i) {
    const auto out = tile.writer(stage.a1, walk.all.at(item.begin + i).id);
    FANIN_UNROLL for (int j = 0; j < kValues; ++j) tile.write(stage.a1, out, j, held[i][j] * scale[j]);
  }
}

// Joins a run of numbers, and leaves the result in every lane.
template <class Join>
FANIN_INLINE Value fold(const Real* at, const Real* end, Real identity, Join join) {
  Value result = splat(identity);
  if (at + kLanes <= end) {
    for (; at + kLanes <= end; at += kLanes) result = join(result, load<Value, kLanes>(at));
    FANIN_UNROLL for (int step = 1; step < kLanes; step *= 2) result = join(result, shuffle(result, result, lane_numbers() ^ step));
  }
  for (; at < end; ++at) result = join(result, splat(*at));
  return result;
}

// With one score an edge, several items' exponentials are taken together, in full vectors. A piece of a cut row leaves its
// state, and in a later launch uses the row's. Returns the index of the first item that it left.
template <class Stage, class Walk>
FANIN_INLINE i64 softmax_of_numbers(const Stage& stage, const Walk& walk, const Args& args, i64 first, i64 end) {
  const Tile& tile = stage.tile;
  const Item* items = tensor<Item>(args, kItemsAt);
  const auto state_at = [&](i64 slot) FANIN_LAMBDA { return reinterpret_cast<Softmax*>(walk.partial(slot)); };
  const auto whole = [&](const Item& item) FANIN_LAMBDA { return *state_at(tensor<Cut>(args, kCutsAt)[item.cut].first_slot); };
  const bool emits = args.size[kPhaseAt] == kEmit;
  Real held[2 * kMaxItemEdges + kLanes], peaks[kMaxItemEdges], *next = held;
  i64 stop = first;
  for (; stop < end && stop - first < kMaxItemEdges && next - held <= kMaxItemEdges; ++stop) {
    Real* own = next;
    walk.edges(stage, items[stop], [&](const auto&, Edge edge) FANIN_LAMBDA {
      *next++ = tile.read<Value>(stage.a0, tile.fetch(stage.a0, edge.id), 0)[0];
    }, nullptr);
    const auto higher = [](Value peak, Value score) FANIN_LAMBDA { return score > peak ? score : peak; };
    const Value peak = emits ? whole(items[stop]).peak : fold(own, next, Softmax::lowest(), higher);
    peaks[stop - first] = peak[0];
    for (; own + kLanes <= next; own += kLanes) store<kLanes>(own, load<Value, kLanes>(own) - peak[0]);
    for (; own < next; ++own) *own -= peak[0];
  }
  store<kLanes>(next, splat(0));
  for (Real* at = held; at < next; at += kLanes) store<kLanes>(at, exp_nonpositive(load<Value, kLanes>(at)));

  next = held;
  for (i64 index = first; index < stop; ++index) {
    const Item item = items[index];
    const Real* terms = next;
    next += item.end - item.begin;
    const auto add = [](Value mass, Value term) FANIN_LAMBDA { return mass + term; };
    const Softmax state = emits ? whole(item) : Softmax{splat(peaks[index - first]), fold(terms, next, 0, add)};
    if (item.cut >= 0 && !emits) {
      *state_at(index) = state;
      continue;
    }
    const Value scale = state.scale();
    for (i64 position = item.begin; position < item.end; ++position)
      tile.write(stage.a1, tile.writer(stage.a1, walk.all.at(position).id), 0, splat(*terms++) * scale);
  }
  return stop;
}

}  // namespace fanin
