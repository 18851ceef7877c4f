// One round of label propagation: each row takes the commonest label among some of its neighbours.
//
// A row reads up to kSamples adjacent neighbours from a place that changes each round.
// A label pays for the share of all nodes that hold it, or one would flood the graph. Ties go by a hash of the
// label, so that neighbours break them alike.
#pragma once

namespace fanin {

FANIN_INLINE u32 mixed(u32 x, u32 salt) {
  x = (x ^ salt * 0x9e3779b9u) * 0x85ebca6bu;
  x = (x ^ x >> 15) * 0xc2b2ae35u;
  return x ^ x >> 13;
}

// The positions mirror locality.py.
FANIN_INLINE void relabel(const Args& args, i64 row) {
  const i32 *offsets = tensor<i32>(args, 0), *neighbours = tensor<i32>(args, 1);
  const i32 *labels = tensor<i32>(args, 2), *holders = tensor<i32>(args, 3);
  const u32 round = args.size[1], begin = offsets[row], degree = offsets[row + 1] - begin;
  if (degree == 0) return;

  const u32 samples = degree < kSamples ? degree : kSamples, start = mixed(row, round) % degree;
  i32 seen[kSamples];
  FANIN_UNROLL for (u32 i = 0; i < kSamples; ++i) {
    const u32 at = start + i < degree ? start + i : start + i - degree;
    seen[i] = i < samples ? labels[neighbours[begin + at]] : -1;
  }
  const float price = float(args.scalar[0]) * samples;
  float best_score = -infinity();
  i32 best = 0;
  FANIN_UNROLL for (u32 i = 0; i < kSamples; ++i) {
    if (i >= samples) break;
    int votes = 0;
    FANIN_UNROLL for (i32 other : seen) votes += other == seen[i];
    const float score = votes + mixed(seen[i], ~round) * (0.9f / 0xffffffffu) - price * holders[seen[i]];
    if (score > best_score) best_score = score, best = seen[i];
  }
  tensor<i32>(args, 4)[row] = best;
}

}  // namespace fanin
