// A whole row of a stage that is nothing but a softmax, from its operand 0 to its operand 1.
//
// Online, each score costs an exponential in both walks. With nothing else to reduce, the peak can be found first, and
// each exponential kept until the mass is known. The rules for NaN and infinities are those of `Softmax`.
// Trusts: the item is not cut, and has at most kMaxItemEdges.
#pragma once

#include "cpu/tile.h"

namespace fanin {

template <class Stage, class Walk>
FANIN_INLINE void plain_softmax(const Stage& stage, const Walk& walk, const Item& item) {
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

}  // namespace fanin
