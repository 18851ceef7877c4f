// Neighbourhood expansion (Zhang and others, KDD 2017), with a quota of nodes as well as of load.
//
// Parts grow one after another. Each step finishes the member with the fewest edges that leave the part: its
// neighbours join, and the part takes all its edges. The paper also takes every edge between two members at once,
// which fills the first parts with the dense core and leaves the last one most of the nodes. Here those edges wait:
// a part grows until it has finished its quota of nodes too, and only then fills up with them.
//
// Work:   a node's free edges are read once for each part that it joins, and only a bounded number of a hub's.
// Memory: 16 bytes an edge and 20 a node, and what one part queues.
// Trusts: at least one edge, and every id in range.
#pragma once

#include "extension/cut_free_edges.h"
#include "extension/cut_frontier.h"
#include "extension/cut_loads.h"
#include "extension/cut_scratch.h"
#include "extension/neighbourhood.h"

namespace fanin::partition {

class Expansion {
 public:
  Expansion(const Problem& problem, Random random, i32* part_of)
      : problem_(problem), part_of_(part_of), graph_(problem), is_finished_(problem.nodes), is_member_(problem.nodes),
        is_visited_(problem.nodes), leaving_(problem.nodes) {
    for (i32 node = 0; node < problem.nodes; ++node) {
      if (!graph_.count(node)) continue;
      starts_.push_back(node);
      std::swap(starts_.back(), starts_[random.below(starts_.size())]);
    }
    unfinished_ = starts_.size();
  }

  void run() {
    // The last part gets what is left.
    std::fill_n(part_of_, problem_.edges, problem_.parts - 1);
    i64 load_left = problem_.total_load;
    for (i32 part = 0; part < problem_.parts - 1 && load_left; ++part) {
      const i64 parts_left = problem_.parts - part;
      share_ = (load_left + parts_left - 1) / parts_left;
      unfinished_after_ = unfinished_ - unfinished_ * kQuotaPercent / 100 / parts_left;
      grow();
      fill();
      load_left -= load_;
      close(part);
    }
  }

 private:
  // Of an even share of the unfinished nodes. Less crowds the last part, and more makes more copies.
  static constexpr int kQuotaPercent = 75;
  // A node's span is prefetched before its links, since it says where they are.
  static constexpr u32 kSpansAhead = 12, kLinksAhead = 4;
  static constexpr u32 kBatch = 16, kMostPrefetched = 64;  // a node with more links prefetches as it goes

  bool is_growing() const { return load_ < share_ && (enclosed_ < share_ || unfinished_ > unfinished_after_); }

  void grow() {
    while (is_growing()) {
      const i32 node = next_member();
      if (node == Frontier::kNone) join(next_start());
      else finish(node);
    }
  }

  // Members with the fewest edges elsewhere go first, since theirs are the likeliest to need no further copy.
  void fill() {
    for (i32 node; load_ < share_ && (node = next_member()) != Frontier::kNone;) take_inward(node, find_inward(node));
  }

  void close(i32 part) {
    for (size_t at = 0; at < edges_.size(); ++at) {
      if (at + kPrefetchAhead < edges_.size()) __builtin_prefetch(part_of_ + edges_[at + kPrefetchAhead], 1);
      part_of_[edges_[at]] = part;
    }
    for (const i32 node : members_) is_member_.clear(node), is_visited_.clear(node);
    edges_.clear(), members_.clear(), lowered_.clear(), batch_.clear(), frontier_.clear();
    load_ = enclosed_ = 0;
  }

  i32 next_member() {
    for (;;) {
      if (batch_.empty()) next_batch();
      if (batch_.empty()) return Frontier::kNone;
      const i32 node = batch_.back();
      batch_.pop_back();
      if (!is_visited_[node]) return is_visited_.set(node), node;
    }
  }

  // Finishing a node reads four things, each found through the last. Equal nodes go together, so their reads overlap.
  void next_batch() {
    update_frontier();
    for (i32 node; batch_.size() < kBatch && (batch_.empty() || frontier_.has_tie());) {
      if ((node = frontier_.pop()) == Frontier::kNone) break;
      if (!is_visited_[node]) batch_.push_back(node), graph_.prefetch_span(node);
    }
    for (const i32 node : batch_) graph_.prefetch_links(node);
    joiners_.clear();
    for (const i32 node : batch_) {
      if (graph_.count(node) > kMostPrefetched || !is_growing()) continue;
      for (const Link *link = graph_.links(node), *end = link + graph_.count(node); link < end; ++link)
        if (!is_member_[link->neighbour]) joiners_.push_back(link->neighbour), graph_.prefetch_span(link->neighbour);
    }
    for (const i32 node : joiners_) graph_.prefetch_links(node);
    std::reverse(batch_.begin(), batch_.end());
  }

  // Trusts: an edge is free.
  i32 next_start() {
    while (is_finished_[starts_.back()]) starts_.pop_back();
    if (const size_t count = starts_.size(); count > kSpansAhead)
      graph_.prefetch_span(starts_[count - kSpansAhead]), graph_.prefetch_links(starts_[count - kLinksAhead]);
    return starts_.back();
  }

  // Takes all the node's edges, unless the part fills first.
  void finish(i32 node) {
    const Link* links = graph_.links(node);
    const u32 count = graph_.count(node);
    u32 at = 0;
    for (u32 spans = 0, joiners = 0; at < count && load_ < share_; ++at) {
      for (; spans < count && spans - at < kSpansAhead; ++spans)
        if (!is_member_[links[spans].neighbour]) graph_.prefetch_span(links[spans].neighbour);
      for (; joiners < count && joiners - at < kLinksAhead; ++joiners)
        if (!is_member_[links[joiners].neighbour]) graph_.prefetch_links(links[joiners].neighbour);
      const Link link = links[at];
      if (!is_member_[link.neighbour] && !graph_.is_taken(link)) join(link.neighbour);
      if (graph_.is_taken(link)) continue;
      if (load_ >= share_) break;  // by the edges of the node that joined
      take(link);
    }
    graph_.drop(node, at);
    if (at == count) mark_finished(node);
  }

  void join(i32 node) {
    members_.push_back(node), is_member_.set(node);
    const u32 found = find_inward(node), leaving = graph_.count(node) - found;
    for (u32 at = 0; at < found; ++at) {
      const Link link = graph_.found(at);
      enclosed_ += problem_.load(link.edge);
      if (link.neighbour != node) lowered_.push_back(link.neighbour);
    }
    // A node that brings in nobody is finished at once, or a hub could fill the part before its turn came.
    if (leaving) frontier_.push(node, leaving_[node] = leaving);
    else take_inward(node, found);
  }

  // Put off until the frontier is next read, since only a batch can be prefetched.
  void update_frontier() {
    for (size_t at = 0, fetched = 0; at < lowered_.size(); ++at) {
      for (; fetched < std::min(lowered_.size(), at + 2 * kPrefetchAhead); ++fetched)
        __builtin_prefetch(&leaving_[lowered_[fetched]], 1);
      if (const i32 node = lowered_[at]; !is_visited_[node]) frontier_.lower(node, --leaving_[node]);
    }
    lowered_.clear();
  }

  u32 find_inward(i32 node) { return graph_.find(node, is_member_); }

  // Trusts: these were the last to be found.
  void take_inward(i32 node, u32 found) {
    u32 at = 0;
    for (; at < found && load_ < share_; ++at) take(graph_.found(at));
    if (at == graph_.count(node)) mark_finished(node);
  }

  void take(Link link) { graph_.take(link), edges_.push_back(link.edge), load_ += problem_.load(link.edge); }

  void mark_finished(i32 node) { is_finished_.set(node), is_visited_.set(node), --unfinished_; }

  const Problem& problem_;
  i32* part_of_;
  FreeEdges graph_;
  Flags is_finished_;  // known to have no free edge
  i64 unfinished_;
  std::vector<i32> starts_;  // where to grow from when the frontier is empty, shuffled

  // The part that is growing.
  i64 share_ = 0, load_ = 0;
  i64 unfinished_after_ = 0;  // once it has its quota
  i64 enclosed_ = 0;  // the load of the edges between its members, taken or not
  Flags is_member_, is_visited_;
  Scratch<u32> leaving_;      // for each member, its links that are not known to end in the part
  std::vector<i32> lowered_;  // members that have one fewer of those, once for each
  std::vector<i32> members_, edges_, batch_, joiners_;
  Frontier frontier_;
};

}  // namespace fanin::partition
