// Builds a relation's structure on the host: its edges, grouped by one end.
#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include "extension/tensors.h"

namespace fanin {

// Whether holds(begin, end) is true of every block of `count` ids. The blocks after a failure are skipped.
template <class Holds>
bool all_blocks(i64 count, const Holds& holds) {
  constexpr i64 kBlock = 1 << 16;
  std::atomic<bool> all{true};
  run_tasks(std::max<i64>((count + kBlock - 1) / kBlock, 1), [&](i64 block) {
    if (all && !holds(block * kBlock, std::min(count, (block + 1) * kBlock))) all = false;
  });
  return all;
}

template <class Id>
bool narrow_block(const Id* id, i32* out, i64 size, i64 count) {
  typedef Id Four __attribute__((vector_size(4 * sizeof(Id)), aligned(sizeof(Id)), may_alias));
  typedef std::make_unsigned_t<Id> Unsigned __attribute__((vector_size(4 * sizeof(Id))));
  Unsigned signs{};  // an id is in range if neither it nor its distance from the last is negative
  const Unsigned last = Unsigned{} + std::make_unsigned_t<Id>(count - 1);
  i64 at = 0;
  for (; at + 4 <= size; at += 4) {
    const Four four = *reinterpret_cast<const Four*>(id + at);
    signs |= Unsigned(four) | (last - Unsigned(four));
    four_at(out + at) = __builtin_convertvector(four, FourIds);
  }
  bool valid = Id(signs[0] | signs[1] | signs[2] | signs[3]) >= 0;
  for (; at < size; ++at) {
    const Id one = id[at];
    valid &= one >= 0 && one < count;
    out[at] = one;
  }
  return valid;
}

// Copies int32 or int64 ids to `out`, and says whether all are from 0 to count - 1. If not, `out` is unfinished.
inline bool narrow_ids(Tensor ids, int64_t count, Tensor out) {
  const bool wide = ids.scalar_type() == ScalarType::Long;
  STD_TORCH_CHECK(ids.is_cpu() && ids.is_contiguous() && (wide || ids.scalar_type() == ScalarType::Int),
                  "ids must be a contiguous int32 or int64 tensor on the CPU");
  STD_TORCH_CHECK(out.numel() == ids.numel(), "ids and out must have one length");
  STD_TORCH_CHECK(count >= 0 && count <= i64{1} << 31, "count must be from 0 to 2^31");
  const void* id = ids.data_ptr();
  i32* narrowed = int32_data(out, "out");
  return all_blocks(ids.numel(), [&](i64 begin, i64 end) {
    return wide ? narrow_block(static_cast<const i64*>(id) + begin, narrowed + begin, end - begin, count)
                : narrow_block(static_cast<const i32*>(id) + begin, narrowed + begin, end - begin, count);
  });
}

inline bool ids_in_order(Tensor ids) {
  const i32* id = int32_data(ids, "ids");
  return all_blocks(std::max<i64>(ids.numel() - 1, 0), [&](i64 at, i64 end) {
    FourIds falls{};
    for (; at + 4 <= end; at += 4) falls |= four_at(id + at + 1) < four_at(id + at);
    return !(falls[0] | falls[1] | falls[2] | falls[3]) && (at == end || std::is_sorted(id + at, id + end + 1));
  });
}

// Two stable counting sorts of edges by row, with one result. In each, a thread counts and then places a run of edges.
struct Grouping {
  const i32 *row, *other;
  i32 *offset, *neighbour, *edge_id;  // no neighbour: edges have one end. No edge_id either: they are in order.
  i64 edges, num_rows;

  // Where each run's edges start in each bin of 2^shift rows, as `runs` arrays `stride` apart. Fills starts[0..bins].
  std::unique_ptr<i32[]> cursors(i64 runs, i64 stride, int shift, i64 bins, i32* starts) const {
    std::unique_ptr<i32[]> all(new i32[runs * stride]);
    run_tasks(runs, [=, *this, &all](i64 run) {
      i32* count = all.get() + run * stride;
      std::fill_n(count, bins, 0);
      for (i64 edge = edges * run / runs, end = edges * (run + 1) / runs; edge < end; ++edge)
        ++count[row[edge] >> shift];
    });
    i32 placed = 0;
    for (i64 bin = 0; bin < bins; ++bin) {
      starts[bin] = placed;
      for (i64 run = 0; run < runs; ++run) placed += std::exchange(all[run * stride + bin], placed);
    }
    starts[bins] = placed;
    return all;
  }

  // Each run has its own histogram, so more runs pay only where edges outnumber bins.
  i64 runs_for(i64 bins) const { return std::clamp<i64>(edges / (bins + 65536), 1, torch::stable::get_num_threads()); }

  void in_one_pass() const {
    constexpr i64 kAhead = 16;  // stores retire in order, so each one that missed the cache would hold up the rest
    const i64 runs = runs_for(num_rows);
    const auto all = cursors(runs, num_rows, 0, num_rows, offset);
    if (!edge_id) return;
    run_tasks(runs, [=, *this, &all](i64 run) {
      i32* cursor = all.get() + run * num_rows;
      for (i64 edge = edges * run / runs, end = edges * (run + 1) / runs; edge < end; ++edge) {
        if (edge + kAhead < end) {
          const i32 soon = cursor[row[edge + kAhead]];
          __builtin_prefetch(edge_id + soon, 1);
          if (neighbour) __builtin_prefetch(neighbour + soon, 1);
        }
        const i32 position = cursor[row[edge]]++;
        edge_id[position] = edge;
        if (neighbour) neighbour[position] = other[edge];
      }
    });
  }

  // Deals the edges into bins of rows, and then sorts each bin where it lies, so that writes stay in the cache.
  // `key` has room for each edge's row within its bin. Returns false, with nothing done, if one bin would be too large.
  bool in_two_passes(u16* key) const {
    constexpr i64 kBins = 192;  // about as many as have their three lines in the first-level cache together
    int shift = 0;
    while (num_rows >> shift >= kBins && shift < 16) ++shift;
    const i64 bins = ((num_rows - 1) >> shift) + 1, runs = runs_for(bins), stride = bins + 16;
    std::vector<i32> starts(bins + 1);
    const auto all = cursors(runs, stride, shift, bins, starts.data());
    i64 largest = 1;
    for (i64 bin = 0; bin < bins; ++bin) largest = std::max<i64>(largest, starts[bin + 1] - starts[bin]);
    // A thread copies its bin aside. Those copies get two bytes an edge between them, which build_bytes allows for.
    const i64 threads = std::min<i64>(edges / 4 / largest, torch::stable::get_num_threads());
    if (threads < std::min<i64>(runs, 2)) return false;

    run_tasks(runs, [=, *this, &all](i64 run) {
      i32* cursor = all.get() + run * stride;
      for (i64 edge = edges * run / runs, end = edges * (run + 1) / runs; edge < end; ++edge) {
        const i32 whole = row[edge];
        const i64 position = cursor[whole >> shift]++;
        deal(key, position, whole & ((1 << shift) - 1));
        deal(edge_id, position, edge);
        if (neighbour) deal(neighbour, position, other[edge]);
      }
    });

    std::atomic<i64> next{0};
    run_tasks(threads, [&](i64) {
      const std::unique_ptr<i32[]> aside(new i32[2 * largest]), cursor(new i32[1 << shift]);
      for (i64 bin; (bin = next++) < bins;) {
        const i64 first_row = bin << shift, rows = std::min<i64>(1 << shift, num_rows - first_row);
        const i32 start = starts[bin];
        sort_bin(first_row, rows, start, starts[bin + 1] - start, key + start, aside.get(), cursor.get());
      }
    });
    offset[num_rows] = edges;
    return true;
  }

 private:
  // The hardware follows far fewer streams than there are bins.
  template <class T>
  static void deal(T* to, i64 position, i64 value) {
    __builtin_prefetch(to + position + 64 / sizeof(T), 1);
    to[position] = value;
  }

  void sort_bin(i64 first_row, i64 rows, i32 start, i64 size, const u16* key, i32* aside, i32* cursor) const {
    std::copy_n(edge_id + start, size, aside);
    if (neighbour) std::copy_n(neighbour + start, size, aside + size);
    std::fill_n(cursor, rows, 0);
    for (i64 at = 0; at < size; ++at) ++cursor[key[at]];
    for (i64 r = 0; r < rows; ++r) start += std::exchange(cursor[r], offset[first_row + r] = start);
    for (i64 at = 0; at < size; ++at) {
      const i32 position = cursor[key[at]]++;
      edge_id[position] = aside[at];
      if (neighbour) neighbour[position] = aside[size + at];
    }
  }
};

// Sorts the edges by `rows`, keeping their order within a row, into `offsets`, `neighbours` and `edge_ids`.
// Edges that are already in order need only offsets: pass the other two empty. `neighbours` alone is empty where edges
// have one end. `scratch` is empty, or has two bytes an edge and lets the sort take two passes.
//
// Trusts: every row is below the number of rows.
inline void group_edges(Tensor rows, Tensor others, Tensor offsets, Tensor neighbours, Tensor edge_ids,
                        Tensor scratch) {
  const i64 edges = rows.numel();
  const auto per_edge = [&](const Tensor& ids, const char* name) {
    STD_TORCH_CHECK(!ids.numel() || ids.numel() == edges, "rows and ", name, " must have one length");
    return ids.numel() ? int32_data(ids, name) : nullptr;
  };
  const Grouping sort{int32_data(rows, "rows"), per_edge(others, "others"), int32_data(offsets, "offsets"),
                      per_edge(neighbours, "neighbours"), per_edge(edge_ids, "edge_ids"), edges, offsets.numel() - 1};
  STD_TORCH_CHECK(sort.num_rows >= 0, "offsets must not be empty");
  STD_TORCH_CHECK(sort.other || !sort.neighbour, "neighbours need others");
  const bool has_room = sort.edge_id && 2 * scratch.numel() >= edges;
  if (!has_room || !sort.in_two_passes(reinterpret_cast<u16*>(int32_data(scratch, "scratch")))) sort.in_one_pass();
}

}  // namespace fanin
