// Builds, on the host, the schedule that kernels walk a relation's rows by. It depends on the graph alone, never on the
// thread count.
#pragma once

#include <numeric>
#include <tuple>
#include <utility>

#include "extension/tensors.h"

namespace fanin {

using Schedule = std::tuple<Tensor, Tensor, Tensor>;  // items, cuts and chunk bounds, as flat int32

// A stable counting sort, longest first.
inline void sort_by_length(Item* items, i64 count) {
  const std::vector<Item> given(items, items + count);
  i32 longest = 0;
  for (const Item& item : given) longest = std::max(longest, item.end - item.begin);
  std::vector<i32> cursor(longest + 2);
  for (const Item& item : given) ++cursor[longest - (item.end - item.begin) + 1];
  std::partial_sum(cursor.begin(), cursor.end(), cursor.begin());
  for (const Item& item : given) items[cursor[longest - (item.end - item.begin)]++] = item;
}

// Cuts rows into items of at most max_edges, and items into chunks of about chunk_cost. Rows are taken in `order`, if
// there is one. Whole rows are sorted by length inside windows of `window`, so that those which run together end together.
inline Schedule schedule_in_order(const Tensor& offsets, const i32* order, i64 max_edges, i64 window, i64 chunk_cost) {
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
  for (i32 turn = 0; turn < num_rows; ++turn) {
    const i32 row = order ? order[turn] : turn, begin = offset[row], degree = offset[row + 1] - begin;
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
    sort_by_length(item + first, std::min(window, num_items - first));

  constexpr int kRowCost = 2;  // writing a row costs about as much as gathering two
  std::vector<i32> bounds{0};
  for (i64 done = 1, cost = 0; done <= num_items; ++done) {
    cost += item[done - 1].end - item[done - 1].begin + kRowCost;
    if (cost >= chunk_cost || done == num_items) bounds.push_back(done), cost = 0;
  }
  Tensor chunks = new_int32(offsets, bounds.size());
  std::copy(bounds.begin(), bounds.end(), int32_data(chunks, "chunks"));
  return {items, cuts, chunks};
}

inline Schedule schedule_rows(Tensor offsets, int64_t max_edges, int64_t window, int64_t chunk_cost) {
  return schedule_in_order(offsets, nullptr, max_edges, window, chunk_cost);
}

// A schedule with the edges copied in the order of its items, so that a walk reads straight through them.
// `order` may be empty. So may `edge_ids`, where the edges came in order, and `neighbours`, where they have one end.
//
// Trusts: `order` holds each row once.
inline Schedule lay_out(Tensor offsets, Tensor neighbours, Tensor edge_ids, Tensor order, int64_t max_edges,
                        int64_t window, int64_t chunk_cost, Tensor new_neighbours, Tensor new_edge_ids) {
  const auto data = [](const Tensor& ids) { return ids.numel() ? int32_data(ids, "each array") : nullptr; };
  const i32 *neighbour = data(neighbours), *edge_id = data(edge_ids);
  i32 *new_neighbour = data(new_neighbours), *new_edge_id = data(new_edge_ids);
  STD_TORCH_CHECK(!order.numel() || order.numel() == offsets.numel() - 1, "order must name every row");
  STD_TORCH_CHECK(new_edge_ids.numel() == data(offsets)[offsets.numel() - 1] && new_neighbours.numel() == neighbours.numel(),
                  "the copies must have room for every edge");
  const Schedule schedule = schedule_in_order(offsets, data(order), max_edges, window, chunk_cost);
  Item* item = reinterpret_cast<Item*>(data(std::get<0>(schedule)));
  const i32* bounds = data(std::get<2>(schedule));
  const i64 chunks = std::get<2>(schedule).numel() - 1;

  std::vector<i32> starts(chunks + 1);
  for (i64 chunk = 0; chunk < chunks; ++chunk)
    starts[chunk + 1] = std::accumulate(item + bounds[chunk], item + bounds[chunk + 1], starts[chunk],
                                        [](i32 total, const Item& each) { return total + (each.end - each.begin); });
  run_tasks(chunks, [&](i64 chunk) {
    constexpr int kAhead = 16;
    for (i32 index = bounds[chunk], to = starts[chunk]; index < bounds[chunk + 1]; ++index) {
      const i32 soon = item[std::min<i64>(i64{index} + kAhead, bounds[chunk + 1] - 1)].begin;
      if (neighbour) __builtin_prefetch(neighbour + soon);
      if (edge_id) __builtin_prefetch(edge_id + soon);
      for (i32 from = std::exchange(item[index].begin, to); from < item[index].end; ++from, ++to) {
        if (neighbour) new_neighbour[to] = neighbour[from];
        new_edge_id[to] = edge_id ? edge_id[from] : from;
      }
      item[index].end = to;
    }
  });
  return schedule;
}

}  // namespace fanin
