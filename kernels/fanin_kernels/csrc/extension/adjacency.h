// Builds a relation's structure on the host: edges grouped by one end, and the schedule that walks them.
#pragma once

#include <tuple>
#include <utility>

#include "extension/tensors.h"

namespace fanin {

// A stable counting sort of the edges by `rows`. Returns (offsets, neighbours, edge_ids).
// Edges that are already in order need no map: edge_ids is then empty, and `others` comes back as it is.
//
// Work:   each thread counts and then places its own run of the edges.
// Trusts: every row is below num_rows. `others` may be empty, where edges have one end.
inline std::tuple<Tensor, Tensor, Tensor> group_edges(Tensor rows, Tensor others, int64_t num_rows) {
  const i32* row = int32_data(rows, "rows");
  const i64 edges = rows.numel();
  const i32* other = others.numel() ? int32_data(others, "others") : nullptr;
  STD_TORCH_CHECK(!other || others.numel() == edges, "rows and others must have one length");

  // Each run has its own histogram, so more runs pay only where edges outnumber rows.
  const i64 runs = std::clamp<i64>(edges / (num_rows + 65536), 1, torch::stable::get_num_threads());
  std::vector<i32> cursors(runs * num_rows);
  std::atomic<bool> sorted{true};
  run_tasks(runs, [&](i64 run) {
    i32* count = cursors.data() + run * num_rows;
    const i64 begin = edges * run / runs, end = edges * (run + 1) / runs;
    for (i64 edge = begin; edge < end; ++edge) ++count[row[edge]];
    if (!std::is_sorted(row + std::max<i64>(begin - 1, 0), row + end)) sorted = false;
  });

  Tensor offsets = new_int32(rows, num_rows + 1);
  i32* offset = int32_data(offsets, "offsets");
  i32 placed = 0;
  for (i64 r = 0; r < num_rows; ++r) {
    offset[r] = placed;
    for (i64 run = 0; run < runs; ++run) placed += std::exchange(cursors[run * num_rows + r], placed);
  }
  offset[num_rows] = placed;
  if (sorted) return {offsets, others, new_int32(rows, 0)};

  Tensor neighbours = new_int32(rows, others.numel()), edge_ids = new_int32(rows, edges);
  i32 *neighbour = int32_data(neighbours, "neighbours"), *edge_id = int32_data(edge_ids, "edge_ids");
  run_tasks(runs, [&](i64 run) {
    i32* cursor = cursors.data() + run * num_rows;
    for (i64 edge = edges * run / runs, end = edges * (run + 1) / runs; edge < end; ++edge) {
      const i32 position = cursor[row[edge]]++;
      edge_id[position] = edge;
      if (other) neighbour[position] = other[edge];
    }
  });
  return {offsets, neighbours, edge_ids};
}

// Cuts rows into items of at most max_edges, and items into chunks of about chunk_cost.
// Whole rows are sorted by length inside windows of `window`, so that the groups of a warp end together.
// Returns (items, cuts, chunk bounds), as flat int32. All depend on the graph alone, never on the thread count.
inline std::tuple<Tensor, Tensor, Tensor> schedule_rows(Tensor offsets, int64_t max_edges, int64_t window,
                                                        int64_t chunk_cost) {
  const i32* offset = int32_data(offsets, "offsets");
  const i64 num_rows = offsets.numel() - 1;
  const auto pieces = [&](i64 row) { return (offset[row + 1] - offset[row] + max_edges - 1) / max_edges; };
  i64 num_cuts = 0, num_slots = 0;
  for (i64 row = 0; row < num_rows; ++row)
    if (offset[row + 1] - offset[row] > max_edges) ++num_cuts, num_slots += pieces(row);
  const i64 num_items = num_rows - num_cuts + num_slots;
  STD_TORCH_CHECK(num_items <= 0x7fffffff, "the schedule needs more than 2^31 - 1 items");

  Tensor items = new_int32(offsets, 4 * num_items), cuts = new_int32(offsets, 4 * num_cuts);
  Item* item = reinterpret_cast<Item*>(int32_data(items, "items"));
  Cut* cut = reinterpret_cast<Cut*>(int32_data(cuts, "cuts"));
  i32 next_cut = 0, next_slot = 0, next_whole = num_slots;
  for (i32 row = 0; row < num_rows; ++row) {
    const i32 begin = offset[row], degree = offset[row + 1] - begin;
    if (degree <= max_edges) {
      item[next_whole++] = {row, begin, begin + degree, -1};
      continue;
    }
    const i64 slots = pieces(row);
    cut[next_cut] = {row, next_slot, i32(slots), degree};
    for (i64 slot = 0; slot < slots; ++slot)
      item[next_slot++] = {row, i32(begin + degree * slot / slots), i32(begin + degree * (slot + 1) / slots), next_cut};
    ++next_cut;
  }

  for (i64 first = num_slots; window > 1 && first < num_items; first += window)
    std::sort(item + first, item + std::min<i64>(first + window, num_items), [](const Item& a, const Item& b) {
      return std::pair(b.end - b.begin, a.row) < std::pair(a.end - a.begin, b.row);
    });

  constexpr int kRowCost = 2;  // writing a row costs about as much as gathering two
  std::vector<i32> bounds{0};
  for (i64 index = 0, cost = 0; index < num_items; ++index) {
    cost += item[index].end - item[index].begin + kRowCost;
    if (cost >= chunk_cost || index == num_items - 1) bounds.push_back(index + 1), cost = 0;
  }
  Tensor chunks = new_int32(offsets, bounds.size());
  std::copy(bounds.begin(), bounds.end(), int32_data(chunks, "chunks"));
  return {items, cuts, chunks};
}

}  // namespace fanin
