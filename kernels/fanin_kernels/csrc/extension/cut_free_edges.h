// The edges that no part has taken, by node. An edge has a link at each end, and a self-loop has one in all.
//
// Taking an edge only sets its flag. Its links stay until a search meets them, so `count` is an upper bound.
// Trusts: every id is in range, and there are fewer than 2^31 edges.
#pragma once

#include "extension/cut_loads.h"
#include "extension/cut_scratch.h"

namespace fanin::partition {

struct Link {
  i32 neighbour, edge;
};

class FreeEdges {
 public:
  explicit FreeEdges(const Problem& problem)
      : most_searched_(std::max<i64>(kLeastSearched, problem.edges / problem.parts / kSearchesToAPart)),
        spans_(problem.nodes), links_(2 * problem.edges), found_(most_searched_), taken_(problem.edges) {
    const i32 *src = problem.src, *dst = problem.dst;
    const Scratch<u32> cursors(problem.nodes);
    for (i64 edge = 0; edge < problem.edges; ++edge) ++cursors[src[edge]], cursors[dst[edge]] += src[edge] != dst[edge];
    for (u32 node = 0, begin = 0; node < problem.nodes; ++node) {
      const u32 degree = std::exchange(cursors[node], begin);
      spans_[node] = {begin, begin + degree};
      begin += degree;
    }
    for (i64 edge = 0; edge < problem.edges; ++edge) {
      if (edge + 2 * kPrefetchAhead < problem.edges) {
        for (const i32* end : {src, dst}) {
          __builtin_prefetch(&cursors[end[edge + 2 * kPrefetchAhead]], 1);
          __builtin_prefetch(&links_[cursors[end[edge + kPrefetchAhead]]], 1);
        }
      }
      links_[cursors[src[edge]]++] = {dst[edge], i32(edge)};
      if (src[edge] != dst[edge]) links_[cursors[dst[edge]]++] = {src[edge], i32(edge)};
    }
  }

  const Link* links(i32 node) const { return &links_[spans_[node].begin]; }
  u32 count(i32 node) const { return spans_[node].end - spans_[node].begin; }
  bool is_taken(Link link) const { return taken_[link.edge]; }
  void take(Link link) { taken_.set(link.edge); }

  // Trusts: the node's first `count` links are taken.
  void drop(i32 node, u32 count) { spans_[node].begin += count; }

  // Finds the node's free links to these nodes, and returns their number. Only the first of a hub's are searched.
  u32 find(i32 node, const Flags& wanted) {
    const u32 begin = spans_[node].begin, stop = search_end(node);
    u32 kept = stop, count = 0;
    // No branch depends on a flag, so the reads of many flags overlap.
    for (u32 at = stop; at-- > begin;) {
      const Link link = links_[at];
      const bool is_free = !is_taken(link);
      links_[kept - 1] = found_[count] = link;
      kept -= is_free, count += is_free & wanted[link.neighbour];
    }
    spans_[node].begin = kept;
    return count;
  }

  Link found(u32 at) const { return found_[at]; }

  // Inlined, since a compiler may drop a call to a function that only prefetches.
  [[gnu::always_inline]] void prefetch_span(i32 node) const { __builtin_prefetch(&spans_[node], 1); }

  // From the end, where a search starts. The hardware follows on from there.
  [[gnu::always_inline]] void prefetch_links(i32 node) const {
    constexpr int kLines = 4, kLinksToALine = 64 / sizeof(Link);
    const i64 first = spans_[node].begin, last = i64{search_end(node)} - 1;
    for (int line = 0; line < kLines; ++line)
      __builtin_prefetch(&links_[std::max(last - kLinksToALine * line, first)], 1);
  }

 private:
  // A search stops at a sixteenth of a part's edges, or a hub would be read whole by each of a thousand parts.
  static constexpr int kSearchesToAPart = 16, kLeastSearched = 256;

  u32 search_end(i32 node) const { return spans_[node].begin + std::min(count(node), most_searched_); }

  struct Span {
    u32 begin, end;
  };
  const u32 most_searched_;
  Scratch<Span> spans_;
  Scratch<Link> links_, found_;
  Flags taken_;
};

}  // namespace fanin::partition
