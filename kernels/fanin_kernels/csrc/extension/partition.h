// Vertex cuts on the host: every edge goes to one part, and a node is held by each part that has one of its edges.
//
// `loads` has a positive integer an edge, or is empty where each edge counts as 1. Direction is ignored.
// Order:  one thread, integers only and its own random numbers, so a seed gives the same cut everywhere.
// Trusts: every id is below num_nodes, and there are fewer than 2^31 edges and nodes.
#pragma once

#include "extension/cut_expansion.h"
#include "extension/cut_greedy.h"
#include "extension/cut_loads.h"
#include "extension/tensors.h"

namespace fanin {

template <class Method>
Tensor cut_with(const Tensor& src, const Tensor& dst, const Tensor& loads, i64 num_nodes, i64 parts, u64 seed) {
  const i64 edges = src.numel();
  STD_TORCH_CHECK(dst.numel() == edges, "src and dst must have one length");
  STD_TORCH_CHECK(!loads.numel() || loads.numel() == edges, "loads must be empty, or have one entry an edge");
  STD_TORCH_CHECK(1 <= parts && parts <= partition::kMaxParts, "parts must be from 1 to ", partition::kMaxParts);
  Tensor result = new_int32(src, edges);
  i32* part_of = int32_data(result, "result");
  if (parts == 1 || !edges) return std::fill_n(part_of, edges, 0), result;

  partition::prefer_huge_pages(part_of, edges * sizeof(i32));
  const partition::Problem problem(int32_data(src, "src"), int32_data(dst, "dst"),
                                   loads.numel() ? int32_data(loads, "loads") : nullptr, edges, num_nodes, parts);
  Method(problem, Random(seed, 0, 0), part_of).run();
  if (problem.loads) partition::shed_overloads(problem, part_of);
  return result;
}

inline Tensor cut_by_expansion(Tensor src, Tensor dst, Tensor loads, int64_t num_nodes, int64_t parts, int64_t seed) {
  return cut_with<partition::Expansion>(src, dst, loads, num_nodes, parts, seed);
}

inline Tensor cut_greedily(Tensor src, Tensor dst, Tensor loads, int64_t num_nodes, int64_t parts, int64_t seed) {
  using namespace partition;
  const auto cut = parts <= FewHolders::kParts ? cut_with<Greedy<FewHolders>> : cut_with<Greedy<ManyHolders>>;
  return cut(src, dst, loads, num_nodes, parts, seed);
}

}  // namespace fanin
