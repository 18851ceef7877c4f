// Neighbourhood expansion (Zhang and others, KDD 2017), with a quota of nodes as well as of load.
//
// Parts grow one after another. Each step finishes the member with the fewest edges that leave the part: its
// neighbours join, and the part takes all its edges. The paper also takes every edge between two members at once,
// which fills the first parts with the dense core and leaves the last one most of the nodes. Here those edges wait:
// a part grows until it has finished its quota of nodes too, and only then fills up with them.
//
// Work:   a node's free edges are read once for each part that it joins, and only a bounded number of a hub's.
// Memory: 16 bytes an edge and 24 a node, and the frontier.
// Trusts: at least one edge, and every id in range.
#pragma once

#include "extension/neighbourhood.h"
#include "extension/cut_frontier.h"
#include "extension/cut_loads.h"
#include "extension/cut_scratch.h"

namespace fanin::partition {

class Expansion {
 public:
  Expansion(const Problem& problem, Random random, i32* part_of)
      : problem_(problem), part_of_(part_of), nodes_(problem.nodes), links_(2 * problem.edges), taken_(problem.edges),
        is_member_(problem.nodes), is_visited_(problem.nodes),
        most_read_(std::max<i64>(kLeastRead, problem.edges / problem.parts / kReadsToAPart)), inward_(most_read_) {
    link_edges();
    for (i32 node = 0; node < problem.nodes; ++node) {
      if (!nodes_[node].free) continue;
      starts_.push_back(node);
      std::swap(starts_.back(), starts_[random.below(starts_.size())]);
    }
    unfinished_ = starts_.size();
  }

  void run() {
    // The last part gets what is left.
    std::fill_n(part_of_, problem_.edges, problem_.parts - 1);
    i64 load_left = problem_.total_load;
    for (part_ = 0; part_ < problem_.parts - 1 && load_left; ++part_) {
      const i64 parts_left = problem_.parts - part_;
      share_ = (load_left + parts_left - 1) / parts_left;
      grow(unfinished_ * kQuotaPercent / 100 / parts_left);
      fill();
      record_edges();
      load_left -= load_;
      for (const i32 node : members_) is_member_.clear(node), is_visited_.clear(node);
      members_.clear(), frontier_.clear(), load_ = enclosed_ = 0;
    }
  }

 private:
  // Of an even share of the unfinished nodes. Less crowds the last part, and more makes more copies.
  static constexpr int kQuotaPercent = 75;
  // A joining node is read up to a sixteenth of a part's edges, or this many links if that is more.
  static constexpr int kReadsToAPart = 16, kLeastRead = 256;
  // A node is prefetched before its links, since it says where they are.
  static constexpr u32 kNodesAhead = 8, kLinksAhead = 3;

  struct Link {
    i32 neighbour, edge;
  };
  struct Node {
    u32 begin, end;  // its links, of which some may have been taken from the other end
    u32 free;        // edges that no part has taken
    u32 leaving;     // of a member: free edges that are not known to end in the part
  };

  // A self-loop has one link.
  void link_edges() {
    const i32 *src = problem_.src, *dst = problem_.dst;
    const i64 edges = problem_.edges;
    const Scratch<u32> cursors(problem_.nodes);
    for (i64 edge = 0; edge < edges; ++edge) ++cursors[src[edge]], cursors[dst[edge]] += src[edge] != dst[edge];
    for (u32 node = 0, begin = 0; node < problem_.nodes; ++node) {
      const u32 degree = std::exchange(cursors[node], begin);
      nodes_[node] = {begin, begin + degree, degree, 0};
      begin += degree;
    }
    for (i64 edge = 0; edge < edges; ++edge) {
      if (edge + 2 * kPrefetchAhead < edges) {
        for (const i32* end : {src, dst}) {
          __builtin_prefetch(&cursors[end[edge + 2 * kPrefetchAhead]], 1);
          __builtin_prefetch(&links_[cursors[end[edge + kPrefetchAhead]]], 1);
        }
      }
      links_[cursors[src[edge]]++] = {dst[edge], i32(edge)};
      if (src[edge] != dst[edge]) links_[cursors[dst[edge]]++] = {src[edge], i32(edge)};
    }
  }

  void grow(i64 quota) {
    const i64 unfinished_after = unfinished_ - quota;
    while (load_ < share_ && (enclosed_ < share_ || unfinished_ > unfinished_after)) {
      const i32 node = next_member();
      if (node == Frontier::kNone) join(next_start());
      else finish(node);
    }
  }

  // Members with the fewest edges elsewhere go first, since theirs are the likeliest to need no further copy.
  void fill() {
    for (i32 node; load_ < share_ && (node = next_member()) != Frontier::kNone;) {
      const u32 found = find_inward(node);
      for (u32 at = 0; at < found && load_ < share_; ++at) take(node, inward_[at]);
    }
  }

  i32 next_member() {
    for (;;) {
      const i32 node = frontier_.pop();
      if (node == Frontier::kNone) return node;
      if (const i32 later = frontier_.peek(kNodesAhead); later != Frontier::kNone) __builtin_prefetch(&nodes_[later]);
      if (const i32 soon = frontier_.peek(kLinksAhead); soon != Frontier::kNone) prefetch_links(soon);
      if (!is_visited_[node]) return is_visited_.set(node), node;
    }
  }

  // Trusts: an edge is free.
  i32 next_start() {
    while (!nodes_[starts_.back()].free) starts_.pop_back();
    if (starts_.size() > kNodesAhead) {
      __builtin_prefetch(&nodes_[starts_.end()[-i64{kNodesAhead}]]), prefetch_links(starts_.end()[-i64{kLinksAhead}]);
    }
    return starts_.back();
  }

  void finish(i32 node) {
    Node& state = nodes_[node];
    if (!state.free) return;
    const Link* first = &links_[state.begin];
    for (u32 at = 0; at < std::min(state.end - state.begin, kNodesAhead); ++at) prefetch_node(first[at]);
    for (u32 at = 0; at < std::min(state.end - state.begin, kLinksAhead); ++at) prefetch_joiner(first[at].neighbour);
    for (; state.free && load_ < share_; ++state.begin) {
      if (state.end - state.begin > kNodesAhead) prefetch_node(links_[state.begin + kNodesAhead]);
      if (state.end - state.begin > kLinksAhead) prefetch_joiner(links_[state.begin + kLinksAhead].neighbour);
      const Link link = links_[state.begin];
      if (taken_[link.edge]) continue;
      const bool joins = !is_member_[link.neighbour];
      if (joins) join(link.neighbour);
      take(node, link);
      // A hub could fill the part before these had their turn. They bring in nobody, so this goes one deep.
      if (joins && !nodes_[link.neighbour].leaving) finish(link.neighbour);
    }
  }

  // GCC drops a call to a function that only prefetches, unless it is inlined first.
  [[gnu::always_inline]] void prefetch_node(Link link) const {
    __builtin_prefetch(&nodes_[link.neighbour], 1), taken_.prefetch(link.edge);
  }

  [[gnu::always_inline]] void prefetch_joiner(i32 node) const {
    if (!is_member_[node]) prefetch_links(node);
  }

  [[gnu::always_inline]] void prefetch_links(i32 node) const {
    const Node& state = nodes_[node];
    // From the end, where `find_inward` starts. The hardware follows on from there.
    const i64 stop = std::min<i64>(state.end, state.begin + most_read_);
    for (int line = 0; line < 4; ++line)
      __builtin_prefetch(&links_[std::max<i64>(stop - 1 - 8 * line, state.begin)], 1);
  }

  void join(i32 node) {
    members_.push_back(node), is_member_.set(node);
    const u32 found = find_inward(node);
    for (u32 at = 0; at < found; ++at) {
      const Link link = inward_[at];
      enclosed_ += problem_.load(link.edge);
      if (link.neighbour != node) frontier_.lower(link.neighbour, --nodes_[link.neighbour].leaving);
    }
    frontier_.push(node, nodes_[node].leaving = nodes_[node].free - found);
  }

  // Puts the node's free links to members in `inward_`, and returns their number. Drops the taken links that it reads.
  u32 find_inward(i32 node) {
    Node& state = nodes_[node];
    if (!state.free) return 0;
    const u32 begin = state.begin, stop = std::min<i64>(state.end, begin + most_read_);
    u32 kept = stop, found = 0;
    // No branch depends on a flag, so the reads of many flags overlap.
    for (u32 at = stop; at-- > begin;) {
      const Link link = links_[at];
      const bool is_free = !taken_[link.edge];
      links_[kept - 1] = inward_[found] = link;
      kept -= is_free, found += is_free & is_member_[link.neighbour];
    }
    state.begin = kept;
    for (u32 at = 0; at < found; ++at) __builtin_prefetch(&nodes_[inward_[at].neighbour], 1);
    return found;
  }

  void take(i32 node, Link link) {
    taken_.set(link.edge), edges_.push_back(link.edge), load_ += problem_.load(link.edge);
    unfinished_ -= !--nodes_[node].free;
    if (link.neighbour != node) unfinished_ -= !--nodes_[link.neighbour].free;
  }

  // In one go, since only then can the scattered writes be prefetched.
  void record_edges() {
    for (size_t at = 0; at < edges_.size(); ++at) {
      if (at + kPrefetchAhead < edges_.size()) __builtin_prefetch(part_of_ + edges_[at + kPrefetchAhead], 1);
      part_of_[edges_[at]] = part_;
    }
    edges_.clear();
  }

  const Problem& problem_;
  i32* part_of_;
  Scratch<Node> nodes_;
  Scratch<Link> links_;
  Flags taken_, is_member_, is_visited_;
  const i64 most_read_;      // or a hub would be read whole by each of a thousand parts
  Scratch<Link> inward_;     // the links from one node to members
  std::vector<i32> starts_;  // where to grow from when the frontier is empty, shuffled
  i64 unfinished_;           // nodes that have a free edge

  // The part that is growing.
  i32 part_ = 0;
  i64 share_ = 0, load_ = 0;
  i64 enclosed_ = 0;  // the load of the edges between its members, taken or not
  std::vector<i32> members_, edges_;
  Frontier frontier_;
};

}  // namespace fanin::partition
