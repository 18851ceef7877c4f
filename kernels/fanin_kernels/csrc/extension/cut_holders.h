// For each node, the parts that hold it and the number of its edges that have no part yet.
//
// Trusts: `add` is called once for each edge that `degrees` counted, and no more.
#pragma once

#include <array>
#include <cstring>

#include "extension/cut_loads.h"
#include "extension/cut_scratch.h"

namespace fanin::partition {

template <size_t Words>
using PartSet = std::array<u64, Words>;

// One word a node.
class FewHolders {
 public:
  static constexpr int kParts = 64;
  using Set = PartSet<1>;

  FewHolders(i64 nodes, const Scratch<u32>& degrees) : nodes_(nodes) {
    for (i64 node = 0; node < nodes; ++node) nodes_[node].waiting = degrees[node];
  }

  Set of(i32 node) const { return {nodes_[node].parts}; }
  u32 waiting(i32 node) const { return nodes_[node].waiting; }
  void add(i32 node, i32 part) { nodes_[node].parts |= u64{1} << part, --nodes_[node].waiting; }
  void prefetch_node(i32 node) const { __builtin_prefetch(&nodes_[node], 1); }
  void prefetch_parts(i32) const {}

 private:
  struct Node {
    u64 parts;
    u32 waiting;
  };
  Scratch<Node> nodes_;
};

// A list of parts for a node with few edges, and a bit a part for the others: at most 4 bytes for each end of an edge.
class ManyHolders {
 public:
  static constexpr int kParts = kMaxParts;
  using Set = PartSet<kParts / 64>;

  ManyHolders(i64 nodes, const Scratch<u32>& degrees) : nodes_(nodes), slots_(lay_out(nodes, degrees)) {}

  Set of(i32 node) const {
    const Node& state = nodes_[node];
    const u16* slots = &slots_[state.begin];
    Set parts{};
    if (state.listed == kAsBits) std::memcpy(&parts, slots, sizeof parts);
    else std::for_each(slots, slots + state.listed, [&](int part) { parts[part / 64] |= u64{1} << part % 64; });
    return parts;
  }

  u32 waiting(i32 node) const { return nodes_[node].waiting; }

  void add(i32 node, i32 part) {
    Node& state = nodes_[node];
    u16* slots = &slots_[state.begin];
    --state.waiting;
    if (state.listed == kAsBits) {
      u64 word;
      std::memcpy(&word, slots + part / 64 * 4, sizeof word);
      word |= u64{1} << part % 64;
      std::memcpy(slots + part / 64 * 4, &word, sizeof word);
    } else if (!std::count(slots, slots + state.listed, part)) {
      slots[state.listed++] = part;
    }
  }

  void prefetch_node(i32 node) const { __builtin_prefetch(&nodes_[node], 1); }
  void prefetch_parts(i32 node) const { __builtin_prefetch(&slots_[nodes_[node].begin], 1); }

 private:
  static constexpr i32 kAsBits = -1;
  static constexpr u32 kBitSlots = kParts / 16, kMostListed = kBitSlots / 2;

  // Returns the number of slots.
  i64 lay_out(i64 nodes, const Scratch<u32>& degrees) {
    i64 begin = 0;
    for (i64 node = 0; node < nodes; ++node) {
      const bool as_bits = degrees[node] > kMostListed;
      nodes_[node] = {begin, degrees[node], as_bits ? kAsBits : 0};
      begin += as_bits ? kBitSlots : degrees[node];
    }
    return begin;
  }

  struct Node {
    i64 begin;
    u32 waiting;
    i32 listed;
  };
  Scratch<Node> nodes_;
  Scratch<u16> slots_;
};

}  // namespace fanin::partition
