// The edges of a few nodes, whole or sampled, on the host. The work follows their number, not the graph's size.
//
// `levels` has three tensors a level. The first level is a relation's (offsets, neighbours, edge ids); each later one
// is a run of appended edges, as (rows, neighbours, edge ids) sorted by row. A row's edges are thus in edge-id order.
// Trusts: no row is negative. One past the first level's offsets is a node that was added since.
#pragma once

#include <tuple>
#include <unordered_set>

#include "extension/tensors.h"

namespace fanin {

class Levels {
 public:
  struct Span {
    const i32 *neighbours, *ids;  // no ids: the edges came in this order
    i32 begin, end;
  };

  explicit Levels(const std::vector<Tensor>& tensors) {
    STD_TORCH_CHECK(!tensors.empty() && tensors.size() % 3 == 0, "expected three tensors a level");
    for (size_t at = 0; at < tensors.size(); at += 3) {
      const i32* ids = tensors[at + 2].numel() ? int32_data(tensors[at + 2], "edge ids") : nullptr;
      levels_.push_back({int32_data(tensors[at], "rows"), int32_data(tensors[at + 1], "neighbours"), ids, tensors[at].numel()});
    }
  }

  // Returns the row's degree.
  i32 find(i32 row, std::vector<Span>& spans) const {
    spans.clear();
    i32 degree = 0;
    for (const Level& level : levels_) {
      i32 begin = 0, end = 0;
      if (&level != levels_.data()) {
        const auto found = std::equal_range(level.rows, level.rows + level.size, row);
        begin = found.first - level.rows, end = found.second - level.rows;
      } else if (row < level.size - 1) {
        begin = level.rows[row], end = level.rows[row + 1];
      }
      if (end > begin) spans.push_back({level.neighbours, level.ids, begin, end});
      degree += end - begin;
    }
    return degree;
  }

 private:
  struct Level {
    const i32 *rows, *neighbours, *ids;
    i64 size;
  };
  std::vector<Level> levels_;
};

// SplitMix64. Each (seed, layer, node) has a stream of its own, so a sample does not depend on what else is asked for.
class Random {
 public:
  Random(u64 seed, u64 layer, u64 node) : state_(seed) { state_ = next() ^ layer, state_ = next() ^ node, state_ = next(); }

  // The bias is under bound / 2^64.
  i32 below(i32 bound) { return static_cast<i32>(static_cast<unsigned __int128>(next()) * bound >> 64); }

 private:
  u64 next() {
    u64 x = state_ += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  u64 state_;
};

// Floyd's algorithm: every set of `count` positions below `degree` is as likely. They come back in rising order.
inline void choose(Random random, i32 degree, i32 count, std::vector<i32>& chosen) {
  constexpr i32 kSearchedUpTo = 64;
  std::unordered_set<i32> taken;
  chosen.clear();
  for (i32 last = degree - count; last < degree; ++last) {
    const i32 drawn = random.below(last + 1);
    const bool repeats = count > kSearchedUpTo ? taken.count(drawn) : std::count(chosen.begin(), chosen.end(), drawn);
    chosen.push_back(repeats ? last : drawn);
    if (count > kSearchedUpTo) taken.insert(chosen.back());
  }
  std::sort(chosen.begin(), chosen.end());
}

inline Tensor row_degrees(std::vector<Tensor> levels, Tensor rows) {
  const Levels edges(levels);
  const i32* row = int32_data(rows, "rows");
  Tensor degrees = new_int32(rows, rows.numel());
  i32* degree = int32_data(degrees, "degrees");
  std::vector<Levels::Span> spans;
  for (i64 i = 0, count = rows.numel(); i < count; ++i) degree[i] = edges.find(row[i], spans);
  return degrees;
}

// Up to `fanout` edges of each row, or all for -1. Returns each edge's (position in `rows`, neighbour, id).
inline std::tuple<Tensor, Tensor, Tensor> row_edges(std::vector<Tensor> levels, Tensor rows, int64_t fanout, int64_t seed,
                                                    int64_t layer) {
  const Levels edges(levels);
  const i32* row = int32_data(rows, "rows");
  const i64 count = rows.numel(), most = fanout < 0 ? 0x7fffffff : fanout;
  std::vector<Levels::Span> spans;
  i64 total = 0;
  for (i64 i = 0; i < count; ++i) total += std::min<i64>(edges.find(row[i], spans), most);

  Tensor owners = new_int32(rows, total), neighbours = new_int32(rows, total), ids = new_int32(rows, total);
  i32 *owner = int32_data(owners, "owners"), *neighbour = int32_data(neighbours, "neighbours"), *id = int32_data(ids, "ids");
  std::vector<i32> chosen;
  for (i64 i = 0; i < count; ++i) {
    const auto keep = [&](const Levels::Span& span, i32 at) {
      *owner++ = i, *neighbour++ = span.neighbours[at], *id++ = span.ids ? span.ids[at] : at;
    };
    if (const i32 degree = edges.find(row[i], spans); degree <= most) {
      for (const auto& span : spans)
        for (i32 at = span.begin; at < span.end; ++at) keep(span, at);
    } else {
      choose(Random(seed, layer, row[i]), degree, most, chosen);
      const Levels::Span* span = spans.data();
      i32 before = 0;
      for (const i32 position : chosen) {
        for (; position - before >= span->end - span->begin; ++span) before += span->end - span->begin;
        keep(*span, span->begin + (position - before));
      }
    }
  }
  return {owners, neighbours, ids};
}

// Numbers nodes as they are first met, after those that are `known`, which are distinct.
// Returns (the known nodes and then the new ones, each id's position among them).
inline std::tuple<Tensor, Tensor> relabel(Tensor known, Tensor ids) {
  const i32 *old = int32_data(known, "known"), *id = int32_data(ids, "ids");
  const i64 count = ids.numel();
  int bits = 4;
  while (i64{1} << bits < 2 * (known.numel() + count)) ++bits;
  std::vector<std::pair<i32, i32>> table(size_t{1} << bits, {-1, 0});
  std::vector<i32> nodes;
  const auto position_of = [&](i32 node) {
    size_t at = node * u64{0x9e3779b97f4a7c15} >> (64 - bits);
    while (table[at].first >= 0 && table[at].first != node) at = (at + 1) & (table.size() - 1);
    if (table[at].first < 0) table[at] = {node, nodes.size()}, nodes.push_back(node);
    return table[at].second;
  };
  std::for_each(old, old + known.numel(), position_of);
  Tensor positions = new_int32(ids, count);
  std::transform(id, id + count, int32_data(positions, "positions"), position_of);
  Tensor all = new_int32(ids, nodes.size());
  std::copy(nodes.begin(), nodes.end(), int32_data(all, "nodes"));
  return {all, positions};
}

}  // namespace fanin
