// One round of label propagation: each row takes the commonest label among some of its neighbours.
//
// A row reads up to kSamples adjacent neighbours from a place that changes each round.
// A label pays for the share of all nodes that hold it, or one would flood the graph. Labels are counted in kBuckets
// buckets, which stay in the cache. Ties go by a hash of the label, so that neighbours break them alike.
#pragma once

namespace fanin {

FANIN_INLINE u32 mixed(u32 x, u32 salt) {
  x = (x ^ salt * 0x9e3779b9u) * 0x85ebca6bu;
  x = (x ^ x >> 15) * 0xc2b2ae35u;
  return x ^ x >> 13;
}

// The positions mirror locality.py.
struct Poll {
  const i32 *neighbours, *labels;
  u32 round, samples;

  FANIN_INLINE Poll(const Args& args, i64 row) : labels(tensor<i32>(args, 2)), round(args.size[1]) {
    const i32* offsets = tensor<i32>(args, 0);
    const u32 degree = offsets[row + 1] - offsets[row];
    samples = degree < kSamples ? degree : kSamples;
    neighbours = tensor<i32>(args, 1) + offsets[row] + (u64{mixed(row, round)} * (degree - samples + 1) >> 32);
  }
};

FANIN_INLINE void relabel(const Args& args, i64 row) {
  const Poll poll(args, row);
  if (poll.samples == 0) return;
  const i32* holders = tensor<i32>(args, 3);
  const float price = float(args.scalar[0]) * poll.samples;
  i32 seen[kSamples], votes[kSamples] = {};
  for (u32 i = 0; i < kSamples; ++i) seen[i] = poll.labels[poll.neighbours[i < poll.samples ? i : 0]];
  for (u32 voter = 0; voter < poll.samples; ++voter) {
    const i32 vote = seen[voter];
    for (u32 i = 0; i < kSamples; ++i) votes[i] += seen[i] == vote;
  }
  // Scores are in fixed point, with the sample's number in their lowest bits.
  i32 best = -0x7fffffff;
  for (u32 i = 0; i < kSamples; ++i) {
    const float luck = i32(mixed(seen[i], ~poll.round) >> 8) * (0.9f / (1 << 24));
    const float score = votes[i] + luck - price * holders[seen[i] & (kBuckets - 1)];
    const i32 key = i32(score * (1 << 18)) * kSamples + i32(i);
    best = key > best ? key : best;
  }
  tensor<i32>(args, 4)[row] = seen[best & (kSamples - 1)];
}

}  // namespace fanin
