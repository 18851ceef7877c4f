// What a cut is asked for, and the load of its parts.
//
// Trusts: each edge's load is positive and below 2^31, so every sum fits 64 bits.
#pragma once

#include <algorithm>
#include <functional>
#include <numeric>
#include <queue>
#include <utility>
#include <vector>

#include "common/args.h"

namespace fanin::partition {

constexpr int kMaxParts = 1024;

struct Problem {
  Problem(const i32* src, const i32* dst, const i32* loads, i64 edges, i64 nodes, i32 parts)
      : src(src), dst(dst), loads(loads), edges(edges), nodes(nodes), parts(parts),
        total_load(loads ? std::accumulate(loads, loads + edges, i64{0}) : edges) {}

  i64 load(i32 edge) const { return loads ? loads[edge] : 1; }

  // The mean load and `percent` more, or the least that leaves room for every edge.
  i64 limit(int percent) const {
    return std::max((total_load + parts - 1) / parts, (total_load + total_load / 100 * percent) / parts);
  }

  const i32 *src, *dst, *loads;  // no loads: each edge counts as 1
  i64 edges, nodes;
  i32 parts;
  i64 total_load;
};

// Loads that only rise, so the heap is put right only when its top is asked for.
class RisingLoads {
 public:
  explicit RisingLoads(std::vector<i64> loads) : loads_(std::move(loads)) {
    for (size_t part = 0; part < loads_.size(); ++part) heap_.emplace(loads_[part], part);
  }

  i64 operator[](i32 part) const { return loads_[part]; }
  void add(i32 part, i64 load) { loads_[part] += load; }

  i32 lightest() {
    for (;;) {
      const auto [recorded, part] = heap_.top();
      if (recorded == loads_[part]) return part;
      heap_.pop(), heap_.emplace(loads_[part], part);
    }
  }

 private:
  using Entry = std::pair<i64, i32>;
  std::vector<i64> loads_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> heap_;
};

// Both methods can overshoot by a part's last edge, which matters where one edge is a large share of a part.
// A part over the limit keeps its heaviest edges, and the rest go to the lightest parts. That can overload those,
// but with edges that they can make room for in the next round. Exact balance is bin packing, so this may fall short.
inline void shed_overloads(const Problem& problem, i32* part_of) {
  constexpr int kRounds = 16, kSlackPercent = 4;
  const i64 limit = problem.limit(kSlackPercent);
  std::vector<i64> loads(problem.parts);
  for (i32 edge = 0; edge < problem.edges; ++edge) loads[part_of[edge]] += problem.load(edge);

  for (int round = 0; round < kRounds && *std::max_element(loads.begin(), loads.end()) > limit; ++round) {
    std::vector<std::pair<i32, i32>> heaviest_first;
    for (i32 edge = 0; edge < problem.edges; ++edge)
      if (loads[part_of[edge]] > limit) heaviest_first.emplace_back(-problem.load(edge), edge);
    std::sort(heaviest_first.begin(), heaviest_first.end());
    for (i64& load : loads)
      if (load > limit) load = 0;

    std::vector<i32> shed;
    for (const auto& [_, edge] : heaviest_first) {
      i64& load = loads[part_of[edge]];
      if (!load || load + problem.load(edge) <= limit) load += problem.load(edge);
      else shed.push_back(edge);
    }
    if (shed.empty()) return;
    RisingLoads rising(loads);
    for (const i32 edge : shed) {
      const i32 part = part_of[edge] = rising.lightest();
      rising.add(part, problem.load(edge)), loads[part] = rising[part];
    }
  }
}

}  // namespace fanin::partition
