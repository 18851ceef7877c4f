// A queue of nodes by a count that only falls: least first, and oldest first among equals, which keeps a part round.
//
// Large counts share a level with those within an eighth of them, so a hub is queued a few hundred times at most.
// A node stays queued at its earlier levels. The caller skips it when it comes out again.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "common/args.h"

namespace fanin::partition {

class Frontier {
 public:
  static constexpr i32 kNone = -1;

  void push(i32 node, u32 count) {
    const int level = level_of(count);
    levels_[level].nodes.push_back(node);
    lowest_ = std::min(lowest_, level);
  }

  // The node's count has just fallen by one, to this.
  void lower(i32 node, u32 count) {
    if (level_of(count) != level_of(count + 1)) push(node, count);
  }

  i32 pop() {
    for (; lowest_ < kLevels; ++lowest_) {
      Level& level = levels_[lowest_];
      if (level.next < level.nodes.size()) return level.nodes[level.next++];
      level.clear();
    }
    return kNone;
  }

  // Whether another node waits at the level of the last `pop`. Trusts: that gave a node.
  bool has_tie() const { return levels_[lowest_].next < levels_[lowest_].nodes.size(); }

  void clear() {
    for (; lowest_ < kLevels; ++lowest_) levels_[lowest_].clear();
  }

 private:
  static constexpr int kLevels = 240;

  static int level_of(u32 count) {
    const int shift = 28 - __builtin_clz(count | 8);
    return 8 * shift + (count >> shift);
  }

  struct Level {
    void clear() { nodes.clear(), next = 0; }

    std::vector<i32> nodes;
    size_t next = 0;
  };
  std::array<Level, kLevels> levels_;
  int lowest_ = kLevels;
};

}  // namespace fanin::partition
