// The part of one head's row that a group of kLanes lanes keeps in registers.
//
// Each lane holds kPacks packs of kWidth columns, dealt round the group so that its loads coalesce.
// A wide value is those kValues numbers. A narrow value is one number, the same in every lane.
// Packs past the end of the row are predicated off, never padded. The first kWholePacks never are past it.
//
// kRolled: the packs are counted at run time, and read as they are used.
// kTabled: the columns are not adjacent in memory, and a table gives each one's offset.
// kSumsLanes: the stage's own steps shuffle, in Total.
#pragma once

#include "cuda/value.cuh"

namespace fanin {
// Indices are read once, so they should not push features out of the cache.
FANIN_INLINE i32 load_index(const i32* at) { return kStreamsIndices ? __ldcs(at) : __ldg(at); }
}  // namespace fanin

#include "common/stage.h"

namespace fanin {

constexpr int kValues = kPacks * kWidth;
static_assert(!kRolled || kValues == 1, "a rolled tile holds one column at a time");

template <class T>
struct Operand {
  T* first;
  u32 row_bytes;
  const i64* column_offsets;
  bool streams;    // is written past the cache
  mutable T held;  // the result of this lane's own edge, until it is flushed

  // In 32-bit factors, so that an address is one instruction.
  FANIN_INLINE T* at(u32 row) const { return reinterpret_cast<T*>(reinterpret_cast<char*>(first) + u64{row} * row_bytes); }
};

struct Tile {
  const Args& args;
  const i64* offsets;  // of this head, in each operand
  int column, columns, operands;
  mutable i32 own_edge;  // of the batch that the lanes are passing round
  mutable bool idle = false;  // the lane is in a step only for its shuffles: it reads zeros and writes nothing

  FANIN_INLINE Tile(const Args& args, int operands, i64 head, int column_tile)
      : args(args), offsets(tensor<i64>(args, kOffsetsAt) + head * operands),
        column((column_tile * kPacks * kLanes + threadIdx.x % kLanes) * kWidth),
        columns(args.size[kColumnsAt]), operands(operands) {}

  FANIN_INLINE int count() const { return kRolled ? (columns + kLanes - 1) / kLanes : kValues; }
  FANIN_INLINE bool holds(int pack) const { return pack < kWholePacks || column + pack * kLanes * kWidth < columns; }
  FANIN_INLINE bool touches(int pack) const { return !idle && holds(pack); }

  // Runs one of the stage's steps in the lanes that want it. If steps shuffle, the other lanes idle through it.
  template <class Step>
  FANIN_INLINE void only_if(bool wanted, Step step) const {
    if constexpr (kSumsLanes) {
      idle = !wanted;
      step();
      idle = false;
    } else if (wanted) {
      step();
    }
  }

  template <class T>
  FANIN_INLINE Operand<T> narrow(int i) const {
    const i64* table = tensor<i64>(args, kOffsetsAt) + args.size[kHeadTilesAt] * operands;
    return {tensor<T>(args, kOperandsAt + i) + (kOneHead ? 0 : __ldg(offsets + i)),
            u32(args.size[kStridesAt + 2 * i]) * u32{sizeof(T)}, table + i64{i} * columns, false, {}};
  }

  template <class T>
  FANIN_INLINE Operand<T> wide(int i) const {
    Operand<T> operand = narrow<T>(i);
    if (kTabled) operand.column_offsets += column;
    else operand.first += column;
    return operand;
  }

  template <class T>
  FANIN_INLINE Operand<T> wide_output(int i, SizeAt rows) const {
    Operand<T> operand = wide<T>(i);
    operand.streams = rows == kEdgesAt ? kStreamsEdges : kStreamsRows;
    return operand;
  }

  template <class T>
  FANIN_INLINE i64 offset(const Operand<T>& operand, int pack) const {
    return kTabled ? operand.column_offsets[pack * kLanes] : pack * kLanes * kWidth;
  }

  template <class T>
  struct Row {
    T* first;
    Pack<T, kWidth> packs[kPacks];
  };

  template <class T>
  FANIN_INLINE Row<T> fetch(const Operand<T>& operand, i64 row) const {
    Row<T> fetched = writer(operand, row);
    FANIN_UNROLL for (int pack = 0; pack < kPacks; ++pack)
      if (!kRolled && touches(pack)) fetched.packs[pack].load(fetched.first + offset(operand, pack));
    return fetched;
  }

  template <class As, class T>
  FANIN_INLINE As read(const Operand<T>& operand, const Row<T>& row, int j) const {
    if (!kRolled) return widen<As>(row.packs[j / kWidth].item[j % kWidth]);
    Pack<T, 1> one{};
    if (touches(j)) one.load(row.first + offset(operand, j));
    return widen<As>(one.item[0]);
  }

  template <class As, bool kPerHead, class T>
  FANIN_INLINE As read_narrow(const Operand<T>& operand, i64 row) const {
    Pack<T, 1> one{};
    if (!idle) one.load(operand.at(row));
    return widen<As>(one.item[0]);
  }

  template <class T>
  FANIN_INLINE Row<T> writer(const Operand<T>& operand, i64 row) const {
    return {operand.at(row), {}};
  }

  // Collects a pack, and stores it whole when its last column arrives.
  template <class T, class V>
  FANIN_INLINE void write(const Operand<T>& operand, Row<T>& row, int j, V x) const {
    Pack<T, kWidth>& pack = row.packs[kRolled ? 0 : j / kWidth];
    pack.item[j % kWidth] = narrow_to<T>(x);
    if (j % kWidth == kWidth - 1 && touches(j / kWidth)) pack.store(row.first + offset(operand, j / kWidth), operand.streams);
  }

  template <class T, class V>
  FANIN_INLINE void write_narrow(const Operand<T>& operand, i64 row, V x) const {
    if (!idle && column == 0) *operand.at(row) = narrow_to<T>(x);
  }

  // A narrow result of an edge waits in the lane that read the edge, so that a batch of them is one store.
  template <class T, class V>
  FANIN_INLINE void write_edge(const Operand<T>& operand, i32 edge, V x) const {
    if (!kSharesEdges) write_narrow(operand, edge, x);
    else if (!idle && edge == own_edge) operand.held = narrow_to<T>(x);
  }

  template <class T>
  FANIN_INLINE void flush(const Operand<T>& operand, i32 edge) const {
    if (blockIdx.y == 0) *operand.at(edge) = operand.held;
  }

  template <bool kWide, bool kToWrite, class T>
  FANIN_INLINE void prefetch(const Operand<T>&, i64) const {}
};

template <class V>
FANIN_INLINE V spread(V narrow, int) { return narrow; }

// Sums a wide value over the head's columns, and leaves the result in every lane of the group.
struct Total {
  Value sum = 0;

  FANIN_INLINE void add(const Tile& tile, int j, Value x) { if (tile.holds(j / kWidth)) sum += x; }
  FANIN_INLINE void add(const Tile& tile, int j, Value a, Value b) { if (tile.holds(j / kWidth)) sum = mul_add(a, b, sum); }

  FANIN_INLINE Value result(const Tile&) {
    FANIN_UNROLL for (int step = 1; step < kLanes; step *= 2) sum += __shfl_xor_sync(kWholeWarp, sum, step);
    return sum;
  }
};

}  // namespace fanin
