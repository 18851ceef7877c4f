// Lets many overlapping ranges of a row's edges share their work.
//
// A range is cut into *pieces*: single edges, and *blocks* whose length is a power of two and which start at a multiple
// of it. Each block is reduced once, and a range then reduces its few pieces. The cut depends on nothing but the range's
// own place in its row, so neither later edges nor other ranges change a bit of its result.
#pragma once

#include <numeric>

#include "extension/tensors.h"

namespace fanin {

constexpr i32 kLeastBlock = 8;

// Calls `single(position)` and `block(middle)`. No two blocks have one middle, and its lowest bit is half the length.
template <class Single, class Block>
inline void each_piece(i32 begin, i32 end, Single single, Block block) {
  while (begin < end) {
    const i32 length = 1 << std::min(__builtin_ctz(begin | 1 << 30), 31 - __builtin_clz(end - begin));
    if (length >= kLeastBlock) block(begin + length / 2);
    else for (i32 i = 0; i < length; ++i) single(begin + i);
    begin += length;
  }
}

struct Range {
  i32 row, begin, end, query;
};

// By row and then by beginning.
inline void radix_sort(std::vector<Range>& ranges) {
  constexpr int kBits = 11, kMask = (1 << kBits) - 1;
  std::vector<Range> other(ranges.size());
  for (const auto part : {&Range::begin, &Range::row}) {
    i32 used = 0;
    for (const Range& range : ranges) used |= range.*part;
    for (int shift = 0; shift < 31 && used >> shift; shift += kBits, ranges.swap(other)) {
      std::vector<i32> next(kMask + 2);
      for (const Range& range : ranges) ++next[(range.*part >> shift & kMask) + 1];
      std::partial_sum(next.begin(), next.end(), next.begin());
      for (const Range& range : ranges) other[next[range.*part >> shift & kMask]++] = range;
    }
  }
}

// Ranges that overlap or touch make a *stretch*. The stretches' edges are numbered end to end, and then the blocks.
//
// Returns: the query that begins each stretch, and the one that ends it; each member of a block, and its block; and
// each piece, and its query.
inline std::vector<Tensor> cover_ranges(Tensor rows, Tensor begins, Tensor lengths) {
  const i32 *row = int32_data(rows, "rows"), *begin = int32_data(begins, "begins"), *length = int32_data(lengths, "lengths");
  const i64 queries = rows.numel();
  std::vector<Range> ranges;
  ranges.reserve(queries);
  for (i32 i = 0; i < queries; ++i)
    if (length[i]) ranges.push_back({row[i], begin[i], begin[i] + length[i], i});
  radix_sort(ranges);

  // An edge at some position of a stretch's row has the number `position + shift`.
  struct Stretch { i32 begin, end, first, last, shift; };
  std::vector<Stretch> stretches;
  std::vector<i32> shifts(queries);
  i32 edges = 0;
  for (size_t i = 0; i < ranges.size(); ++i) {
    const Range& range = ranges[i];
    if (!i || range.row != ranges[i - 1].row || range.begin > stretches.back().end)
      stretches.push_back({range.begin, range.begin, range.query, range.query, edges - range.begin});
    Stretch& stretch = stretches.back();
    if (range.end > stretch.end) edges += range.end - stretch.end, stretch.end = range.end, stretch.last = range.query;
    shifts[range.query] = stretch.shift;
  }

  constexpr i64 kTaskQueries = 4096;
  constexpr i32 kApart = kLeastBlock / 2;  // the middles of two blocks, at least
  const i64 tasks = (queries + kTaskQueries - 1) / kTaskQueries;
  std::vector<std::atomic<i32>> blocks(edges / kApart + 1);  // by middle: first whether it is used, and then its number
  std::vector<i64> starts(tasks + 1);
  run_tasks(tasks, [&](i64 task) {
    i64 count = 0;
    for (i64 i = task * kTaskQueries; i < std::min(queries, (task + 1) * kTaskQueries); ++i)
      each_piece(begin[i], begin[i] + length[i], [&](i32) { ++count; }, [&](i32 middle) {
        auto& used = blocks[(middle + shifts[i]) / kApart];
        if (++count; !used.load(std::memory_order_relaxed)) used.store(1, std::memory_order_relaxed);
      });
    starts[task + 1] = count;
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  std::vector<std::pair<i32, i32>> used;  // each block's first edge and its length
  i64 members = 0;
  for (const Stretch& stretch : stretches)
    for (i32 middle = (stretch.begin / kApart + 1) * kApart; middle <= stretch.end - kApart; middle += kApart) {
      auto& block = blocks[(middle + stretch.shift) / kApart];
      if (middle - stretch.begin < kApart || !block.load(std::memory_order_relaxed)) continue;
      block.store(edges + i32(used.size()), std::memory_order_relaxed);
      used.emplace_back(middle - (middle & -middle) + stretch.shift, 2 * (middle & -middle));
      members += used.back().second;
    }
  STD_TORCH_CHECK(std::max({members, starts[tasks], edges + i64(used.size())}) <= 0x7fffffff, "too many edges in range");

  std::vector<Tensor> found;
  i32* out[6];
  for (const i64 size : {i64(stretches.size()), members, starts[tasks]})
    for (int twice = 0; twice < 2; ++twice) found.push_back(new_int32(rows, size)), out[found.size() - 1] = int32_data(found.back(), "out");
  for (const Stretch& stretch : stretches) *out[0]++ = stretch.first, *out[1]++ = stretch.last;
  run_tasks(tasks + 1, [&](i64 turn) {
    if (turn == 0) {
      i32 *member = out[2], *owner = out[3], block = 0;
      for (const auto& [first, size] : used) std::iota(member, member + size, first), member += size, owner = std::fill_n(owner, size, block++);
      return;
    }
    i32 *piece = out[4] + starts[turn - 1], *owner = out[5] + starts[turn - 1];
    for (i32 i = (turn - 1) * kTaskQueries; i < std::min(queries, turn * kTaskQueries); ++i)
      each_piece(begin[i], begin[i] + length[i], [&, shift = shifts[i]](i32 at) { *piece++ = at + shift, *owner++ = i; },
                 [&, shift = shifts[i]](i32 middle) { *piece++ = blocks[(middle + shift) / kApart].load(std::memory_order_relaxed), *owner++ = i; });
  });
  return found;
}

}  // namespace fanin
