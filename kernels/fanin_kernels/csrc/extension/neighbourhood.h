// The edges of some rows, whole or sampled, on the host. The work follows their number, not the graph's size.
//
// `levels` has the five tensors of each Level. The first level's `rows` are offsets. Each later one is a run of appended
// edges, and has the row of each. Trusts: no row is negative. One past the offsets is a node that was added since.
#pragma once

#include <cmath>
#include <numeric>
#include <tuple>

#include "extension/tensors.h"

#define FANIN_INLINE inline __attribute__((always_inline))
#define FANIN_COPY __builtin_memcpy
#define FANIN_LOWEST_BIT __builtin_ctzll
#include "common/sampling.h"

namespace fanin {

constexpr i64 kTaskRows = 512, kAhead = 8, kSparsest = 16;

// A row's spans, end to end.
struct Chain {
  const Span* spans;
  i32 total;

  const Span& find(i32& at) const {
    const Span* span = spans;
    for (; at >= span->size(); ++span) at -= span->size();
    return *span;
  }
  i32 size() const { return total; }
  i64 time(i32 at) const { const Span& span = find(at); return span.level->times[span.begin + at]; }
  i32 id(i32 at) const { const Span& span = find(at); return span.id(at); }
  i32 neighbour(i32 at) const { const Span& span = find(at); return span.neighbour(at); }
  double weight(i32 at) const { const Span& span = find(at); return span.weight(at); }
};

// The same in order of time, for a row to which edges were appended out of order.
struct Interleaved {
  const Chain& chain;
  std::vector<i32> order;

  explicit Interleaved(const Chain& all) : chain(all), order(all.total) {
    std::iota(order.begin(), order.end(), 0);
    const auto earlier = [&](i32 a, i32 b) { return chain.time(a) < chain.time(b); };
    for (i32 done = 0, i = 0; done < chain.total; done += chain.spans[i++].size())
      std::inplace_merge(order.begin(), order.begin() + done, order.begin() + done + chain.spans[i].size(), earlier);
  }
  i32 size() const { return chain.total; }
  i32 id(i32 at) const { return chain.id(order[at]); }
  i32 neighbour(i32 at) const { return chain.neighbour(order[at]); }
  double weight(i32 at) const { return chain.weight(order[at]); }
};

// A span that gives each edge's position as its id. Reading the edges afterwards lets their cache misses overlap.
struct Unread : Span {
  i32 id(i32 at) const { return begin + at; }
  i32 neighbour(i32) const { return 0; }
};

// A copy of a span without its removed edges, so that they have no part in a draw.
struct Survivors {
  std::vector<i32> neighbours, ids;
  std::vector<i64> times;
  std::vector<double> weights;
  Level level;

  Span of(const Span& all, i64 row, const i64* removed, const i64* end) {
    neighbours.clear(), ids.clear(), times.clear(), weights.clear();
    for (i32 at = 0; at < all.size(); ++at) {
      if (std::binary_search(removed, end, row << 32 | all.id(at))) continue;
      neighbours.push_back(all.neighbour(at)), ids.push_back(all.id(at));
      if (all.level->times) times.push_back(all.level->times[all.begin + at]);
      if (all.level->weights) weights.push_back(all.weight(at));
    }
    level = {nullptr, neighbours.data(), ids.data(), times.empty() ? nullptr : times.data(), weights.empty() ? nullptr : weights.data(), 0};
    return {&level, 0, i32(ids.size())};
  }
};

class Search {
 public:
  const i32* const rows;
  const i64 count;
  const Draw draw;

  // `query` has the tensors of a Query in structure/neighbourhood.py, and `how` the numbers of a Draw.
  Search(const std::vector<Tensor>& levels, const std::vector<Tensor>& query, const std::vector<int64_t>& how)
      : rows(int32_data(query.at(0), "rows")), count(query[0].numel()),
        draw{how.at(0), how.at(1), how.at(2), how.at(3), how.at(4), data_or_null<i32>(query.at(3)),
             data_or_null<i32>(query.at(4)), i32(query[3].numel())},
        period_{data_or_null<i64>(query[1]), data_or_null<i64>(query[2]), query[2].numel() > 1},
        slots_(query.at(5).numel() ? int32_data(query[5], "slots") : rows), removed_(data_or_null<i64>(query.at(6))),
        removed_end_(removed_ + query[6].numel()) {
    for (size_t at = 0; at < levels.size(); at += 5)
      levels_.push_back({int32_data(levels[at], "rows"), data_or_null<i32>(levels.at(at + 1)), data_or_null<i32>(levels.at(at + 2)),
                         data_or_null<i64>(levels.at(at + 3)), data_or_null<double>(levels.at(at + 4)), levels[at].numel()});
  }

  // Calls `visit(query, spans, degree, edges before them)` for each query of a task.
  template <class Visit>
  void run_task(i64 task, Visit visit) const {
    std::vector<Span> spans;
    std::vector<Survivors> survivors(removed_ ? levels_.size() : 0);
    const Level& first = levels_.front();
    const auto is_old = [&](i64 query) { return query < count && slots_[query] < first.size - 1; };
    for (i64 query = task * kTaskRows; query < std::min(count, (task + 1) * kTaskRows); ++query) {
      if (is_old(query + 2 * kAhead)) __builtin_prefetch(first.rows + slots_[query + 2 * kAhead]);
      if (first.times && is_old(query + kAhead)) {
        const i32* offset = first.rows + slots_[query + kAhead];
        __builtin_prefetch(first.times + (i64{offset[0]} + offset[1]) / 2);
      }
      spans.clear();
      const i32 row = slots_[query];
      const i64 *gone = std::lower_bound(removed_, removed_end_, i64{row} << 32);
      const i64 *gone_end = std::lower_bound(gone, removed_end_, (i64{row} + 1) << 32);
      i32 degree = 0, before = 0;
      for (const Level& level : levels_) {
        Span whole{&level, 0, 0};
        if (&level != &first) {
          whole.begin = first_from(level.rows, 0, level.size, row);
          whole.end = first_from(level.rows, whole.begin, level.size, row + 1);
        } else if (is_old(query)) {
          whole.begin = level.rows[row], whole.end = level.rows[row + 1];
        }
        if (gone != gone_end) whole = survivors[&level - &first].of(whole, row, gone, gone_end);
        const Span span = whole.within(period_, query);
        degree += span.size(), before += span.begin - whole.begin;
        if (span.size()) spans.push_back(span);
      }
      visit(query, spans, degree, before);
    }
  }

  const Level* only_level() const { return levels_.size() == 1 && !removed_ ? levels_.data() : nullptr; }
  i64 tasks() const { return (count + kTaskRows - 1) / kTaskRows; }

 private:
  const Period period_;
  const i32* const slots_;
  const i64 *const removed_, *const removed_end_;
  std::vector<Level> levels_;
};

// For each row: its slots, and how many of its edges come before the period.
inline std::tuple<Tensor, Tensor> count_edges(std::vector<Tensor> levels, std::vector<Tensor> query, std::vector<int64_t> how) {
  const Search search(levels, query, how);
  Tensor slots = new_int32(query[0], search.count), earlier = new_int32(query[0], search.count);
  i32 *slot = int32_data(slots, "slots"), *skipped = int32_data(earlier, "earlier");
  run_tasks(search.tasks(), [&](i64 task) {
    search.run_task(task, [&](i64 i, const std::vector<Span>&, i32 degree, i32 before) {
      slot[i] = search.draw.slots_for(search.rows[i], degree), skipped[i] = before;
    });
  });
  return {slots, earlier};
}

inline void sort_by_id(i32* ids, i32* neighbours, i32 count, i64* scratch) {
  if (std::is_sorted(ids, ids + count)) return;
  for (i32 i = 0; i < count; ++i) scratch[i] = i64{ids[i]} * (i64{1} << 32) + u32(neighbours[i]);
  std::sort(scratch, scratch + count);
  for (i32 i = 0; i < count; ++i) ids[i] = i32(scratch[i] >> 32), neighbours[i] = i32(scratch[i]);
}

// Fills the slots, whose running sum is `ends`, with each edge's position among the rows, its neighbour and its id.
inline void draw_edges(std::vector<Tensor> levels, std::vector<Tensor> query, std::vector<int64_t> how, Tensor ends,
                       bool in_order_of_id, Tensor owners, Tensor neighbours, Tensor ids) {
  const Search search(levels, query, how);
  const i64* end = data_or_null<i64>(ends);
  i32 *owner = int32_data(owners, "owners"), *neighbour = int32_data(neighbours, "neighbours"), *id = int32_data(ids, "ids");
  const bool reads_later = search.draw.fanout >= 0 && !search.draw.num_excluded && !in_order_of_id && search.only_level();
  run_tasks(search.tasks(), [&](i64 task) {
    std::vector<i64> scratch;
    search.run_task(task, [&](i64 i, const std::vector<Span>& spans, i32 degree, i32) {
      const i64 first = i ? end[i - 1] : 0;
      const i32 slots = end[i] - first;
      if (!slots) return;
      if ((search.draw.fanout >= 0 || in_order_of_id) && scratch.size() < 2 * size_t(slots)) scratch.resize(2 * size_t(slots));
      const auto fill = [&](const auto& edges) {
        draw_row(search.draw, search.rows[i], edges, slots, id + first, neighbour + first, scratch.data());
      };
      const auto overlap = [](const Span& a, const Span& b) {
        return a.level->times && a.level->times[a.end - 1] > b.level->times[b.begin];
      };
      const Chain chain{spans.data(), degree};
      if (reads_later) fill(Unread{spans[0]});
      else if (spans.size() == 1) fill(spans[0]);
      else if (std::adjacent_find(spans.begin(), spans.end(), overlap) == spans.end()) fill(chain);
      else fill(Interleaved(chain));
      std::fill_n(owner + first, slots, i32(i));
      if (in_order_of_id) sort_by_id(id + first, neighbour + first, slots, scratch.data());
    });
    if (!reads_later) return;
    const Span all{search.only_level(), 0, 0};
    const i64 first = task * kTaskRows, stop = first < search.count ? end[std::min(search.count, first + kTaskRows) - 1] : 0;
    for (i64 slot = first ? end[first - 1] : 0; slot < stop; ++slot)
      if (const i32 at = id[slot]; at >= 0) neighbour[slot] = all.neighbour(at), id[slot] = all.id(at);
  });
}

// The order that sorts each row's edges by time, and leaves those of one time as they are.
inline Tensor order_by_time(Tensor offsets, Tensor times) {
  const i32* offset = int32_data(offsets, "offsets");
  const i64 *time = data_or_null<i64>(times), rows = offsets.numel() - 1;
  Tensor order = new_int32(offsets, times.numel());
  i32* position = int32_data(order, "order");
  run_tasks((rows + kTaskRows - 1) / kTaskRows, [&](i64 task) {
    std::vector<std::pair<i64, i32>> edges;
    for (i64 row = task * kTaskRows; row < std::min(rows, (task + 1) * kTaskRows); ++row) {
      const i32 begin = offset[row], end = offset[row + 1];
      std::iota(position + begin, position + end, begin);
      if (std::is_sorted(time + begin, time + end)) continue;
      edges.clear();
      for (i32 at = begin; at < end; ++at) edges.emplace_back(time[at], at);
      std::sort(edges.begin(), edges.end());
      for (i32 at = begin; at < end; ++at) position[at] = edges[at - begin].second;
    }
  });
  return order;
}

// Numbers keys as they are first met, after those that are `known`, which are distinct. `all` has room for both.
template <class Key>
i64 number_keys(const Tensor& known, const Tensor& keys, const Tensor& all, i32* position) {
  const Key *old = data_or_null<Key>(known), *key = data_or_null<Key>(keys);
  Key* distinct = const_cast<Key*>(data_or_null<Key>(all));
  const i64 num_old = known.numel(), count = keys.numel();
  Key largest = 0;
  for (i64 i = 0; i < num_old; ++i) largest = std::max(largest, old[i]);
  for (i64 i = 0; i < count; ++i) largest = std::max(largest, key[i]);
  if (largest < kSparsest * (num_old + count)) {  // a place for every key, and then no branch
    std::vector<i32> table(largest + 1, -1);
    i32 found = 0;
    for (; found < num_old; ++found) table[distinct[found] = old[found]] = found;
    for (i64 i = 0; i < count; ++i) {
      const i32 before = table[distinct[found] = key[i]], is_new = before >> 31;
      position[i] = table[key[i]] = before + (is_new & (found + 1)), found -= is_new;
    }
    return found;
  }
  const u64 places = (num_old + count) * 3 / 2 + 1;
  std::vector<i32> table(places, -1);
  const auto home = [&](Key x) { return (u64(x) * 0x9e3779b97f4a7c15 >> 32) * places >> 32; };
  i32 found = 0;
  const auto number = [&](Key x) {
    u64 at = home(x);
    while (table[at] >= 0 && distinct[table[at]] != x) at = at + 1 < places ? at + 1 : 0;
    if (table[at] < 0) distinct[table[at] = found++] = x;
    return table[at];
  };
  for (i64 i = 0; i < num_old; ++i) number(old[i]);
  for (i64 i = 0; i < count; ++i) {
    if (i + 2 * kAhead < count) __builtin_prefetch(&table[home(key[i + 2 * kAhead])]);
    position[i] = number(key[i]);
  }
  return found;
}

// Fills the start of `all` with the known keys and then the new ones, and returns how many those are.
inline int64_t relabel(Tensor known, Tensor keys, Tensor all, Tensor positions) {
  STD_TORCH_CHECK(all.numel() == known.numel() + keys.numel() && all.numel() <= 0x7fffffff, "too many nodes to number");
  i32* position = int32_data(positions, "positions");
  return all.scalar_type() == ScalarType::Int ? number_keys<i32>(known, keys, all, position) : number_keys<i64>(known, keys, all, position);
}

}  // namespace fanin
