// Libra's greedy vertex cut, over a shuffled stream and with a cap on load.
//
// Each edge goes to the lightest part under the cap that holds both its ends. Failing that, to one that holds the end
// with fewer edges to come, since the other is the likelier to be copied anyway; then the other end; then any.
//
// Work:   a bounded number of parts is compared for each edge, however many hold its ends.
// Memory: 12 bytes an edge and 20 a node, and up to 8 more an edge above 64 parts.
// Trusts: every id is in range.
#pragma once

#include "extension/cut_holders.h"
#include "extension/neighbourhood.h"

namespace fanin::partition {

template <class Holders>
class Greedy {
 public:
  Greedy(const Problem& problem, Random random, i32* part_of)
      : problem_(problem), random_(random), part_of_(part_of), limit_(problem.limit(kSlackPercent)),
        load_left_(problem.total_load), stream_(problem.edges),
        holders_(problem.nodes, Degrees(problem)), loads_(std::vector<i64>(problem.parts)) {}

  void run() {
    shuffle();
    for (i64 at = 0; at < problem_.edges; ++at) {
      if (at + kPrefetchAhead < problem_.edges) {
        const Edge &later = stream_[at + kPrefetchAhead], &soon = stream_[at + kPrefetchAhead / 2];
        holders_.prefetch_node(later.src), holders_.prefetch_node(later.dst);
        holders_.prefetch_parts(soon.src), holders_.prefetch_parts(soon.dst);
        __builtin_prefetch(part_of_ + later.id, 1);
        if (problem_.loads) __builtin_prefetch(problem_.loads + later.id);
      }
      place(stream_[at]);
    }
  }

 private:
  using Set = typename Holders::Set;
  static constexpr i32 kNone = -1;
  static constexpr int kSlackPercent = 3, kMostCompared = 32;

  struct Edge {
    i32 src, dst, id;
  };

  struct Degrees : Scratch<u32> {
    explicit Degrees(const Problem& problem) : Scratch(problem.nodes) {
      for (i64 edge = 0; edge < problem.edges; ++edge) ++(*this)[problem.src[edge]], ++(*this)[problem.dst[edge]];
    }
  };

  // Edges are dealt at random into piles, and each pile is shuffled: as even as one shuffle, but within the cache.
  // Self-loops have a last pile: met first, one would tie its node to a part that knows none of its neighbours.
  void shuffle() {
    constexpr int kPiles = 256;
    const auto pile_of = [&](i32 edge, Random& random) {
      return problem_.src[edge] == problem_.dst[edge] ? kPiles : random.below(kPiles);
    };
    std::array<i32, kPiles + 2> bounds{};
    Random rehearsal = random_;
    for (i32 edge = 0; edge < problem_.edges; ++edge) ++bounds[pile_of(edge, rehearsal) + 1];
    std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
    auto cursors = bounds;
    for (i32 edge = 0; edge < problem_.edges; ++edge) {
      const i64 at = cursors[pile_of(edge, random_)]++;
      stream_[at] = {problem_.src[edge], problem_.dst[edge], edge};
      __builtin_prefetch(&stream_[std::min(at + kPrefetchAhead / 2, problem_.edges)], 1);
    }
    for (int pile = 0; pile < kPiles; ++pile) {
      Edge* edges = &stream_[bounds[pile]];
      for (i32 at = 1; at < bounds[pile + 1] - bounds[pile]; ++at) std::swap(edges[at], edges[random_.below(at + 1)]);
    }
  }

  void place(Edge edge) {
    if (holders_.waiting(edge.dst) < holders_.waiting(edge.src)) std::swap(edge.src, edge.dst);
    const Set preferred = holders_.of(edge.src), other = holders_.of(edge.dst);
    // The cap rises with the stream. A fixed one lets a hub fill parts in turn, which strands the nodes in them.
    const i64 cap = limit_ - (load_left_ - load_left_ / 8) / problem_.parts;
    Set both;
    for (size_t word = 0; word < both.size(); ++word) both[word] = preferred[word] & other[word];
    i32 part = lightest_of(both, cap);
    if (part == kNone) part = lightest_of(preferred, cap);
    if (part == kNone) part = lightest_of(other, cap);
    if (part == kNone) part = loads_.lightest();

    part_of_[edge.id] = part;
    holders_.add(edge.src, part), holders_.add(edge.dst, part);
    loads_.add(part, problem_.load(edge.id)), load_left_ -= problem_.load(edge.id);
  }

  // The search starts from another word each time, so that stopping early favours no part.
  i32 lightest_of(const Set& parts, i64 cap) {
    i32 best = kNone;
    i64 least = cap;
    const size_t first = turn_++;
    for (size_t step = 0, compared = 0; step < parts.size() && compared < kMostCompared; ++step) {
      const size_t word = (first + step) % parts.size();
      for (u64 bits = parts[word]; bits; bits &= bits - 1, ++compared) {
        const i32 part = 64 * word + __builtin_ctzll(bits);
        if (loads_[part] < least) least = loads_[part], best = part;
      }
    }
    return best;
  }

  const Problem& problem_;
  Random random_;
  i32* part_of_;
  const i64 limit_;
  i64 load_left_;
  Scratch<Edge> stream_;
  Holders holders_;
  RisingLoads loads_;
  size_t turn_ = 0;
};

}  // namespace fanin::partition
