// The part of a row that one CPU task keeps in registers: kHeads heads of kPacks packs of kWidth columns.
//
// A wide value is kValues packs. A narrow value has one number per head, in the lanes of one Value.
// Nothing is masked or read out of bounds: a last pack or tile steps back to overlap its neighbour,
// and both then write the same bits.
//
// kRagged: the last pack of each head overlaps.   kRolled: the packs are counted at run time.
// kWholeRow: a row is exactly one head of one tile, so its strides are constants.
// kTabled: the columns are not adjacent in memory, and a table gives each one's offset.
#pragma once

#include "cpu/math.h"

#include "common/stage.h"

namespace fanin {

constexpr int kValues = kHeads * kPacks;

template <class T>
struct Operand {
  T* first;
  i64 row_stride, head_stride;
  const i64* column_offsets;
  bool streams = false;  // is written past the cache
  bool straddles = false;  // some rows end in a cache line that their size alone would not reach
};

struct Tile {
  const Args& args;
  const i64* offsets;  // of this tile's first head, in each operand
  i64 column, columns;
  int operands;

  FANIN_INLINE Tile(const Args& args, int operands, i64 head_tile, i64 column_tile)
      : args(args), offsets(tensor<i64>(args, kOffsetsAt) + head_tile * operands),
        column(column_tile * kPacks * kWidth), columns(args.size[kColumnsAt]), operands(operands) {
    if (column_tile > 0 && column + kPacks * kWidth > columns) column = columns - kPacks * kWidth;
  }

  FANIN_INLINE int count() const { return kRolled ? (columns + kWidth - 1) / kWidth : kValues; }
  FANIN_INLINE bool overlaps(int j) const { return kRagged && (kRolled ? j == count() - 1 : j % kPacks == kPacks - 1); }

  template <class T>
  FANIN_INLINE Operand<T> narrow(int i) const {
    const i64* table = tensor<i64>(args, kOffsetsAt) + args.size[kHeadTilesAt] * operands;
    return {tensor<T>(args, kOperandsAt + i) + offsets[i], kWholeRow ? 1 : args.size[kStridesAt + 2 * i],
            args.size[kStridesAt + 2 * i + 1], table + i * columns};
  }

  template <class T>
  FANIN_INLINE Operand<T> wide(int i) const {
    Operand<T> operand = narrow<T>(i);
    operand.first += column;
    if (kWholeRow) operand.row_stride = kPacks * kWidth;
    constexpr u64 kBytes = kValues * kWidth * sizeof(T), kUnit = kBytes < 64 ? kBytes : 64;
    operand.straddles = (reinterpret_cast<u64>(operand.first) | operand.row_stride * sizeof(T)) % kUnit != 0;
    return operand;
  }

  // A large result would push the gathered features out of the cache, and be read in before it is overwritten.
  template <class T>
  FANIN_INLINE Operand<T> wide_output(int i, SizeAt rows) const {
    Operand<T> operand = wide<T>(i);
    const u64 steps = (operand.row_stride | operand.head_stride | kPacks * kWidth) * sizeof(T);
    const bool whole_lines = (reinterpret_cast<u64>(operand.first) | steps) % 64 == 0;
    operand.streams = kCanStream<T> && kWidth == kLanes && !kRagged && !kRolled && whole_lines &&
                      args.size[rows] * operand.row_stride * i64{sizeof(T)} >= kStreamFromBytes;
    return operand;
  }

  template <class T>
  FANIN_INLINE i64 offset(const Operand<T>& operand, int j) const {
    if (kTabled) return operand.column_offsets[j];
    const int head = kRolled ? 0 : j / kPacks, pack = kRolled ? j : j % kPacks;
    return head * operand.head_stride + (overlaps(j) ? columns - kWidth : i64{pack} * kWidth);
  }

  // A wide value stays in the cache until it is used, so fetching one only takes its address.
  template <class T>
  using Row = const T*;

  template <class T>
  FANIN_INLINE Row<T> fetch(const Operand<T>& operand, i64 row) const { return operand.first + row * operand.row_stride; }

  template <class As, class T>
  FANIN_INLINE As read(const Operand<T>& operand, const T* row, int j) const {
    return load<As, kWidth>(row + offset(operand, j));
  }

  template <class As, bool kPerHead, class T>
  FANIN_INLINE As read_narrow(const Operand<T>& operand, i64 row) const {
    if constexpr (kPerHead && kHeads > 1) return load<As, kHeads>(fetch(operand, row));
    else if constexpr (kSame<T, Real> && kSame<As, Value>) return splat(*fetch(operand, row));
    else return load<As, 1>(fetch(operand, row))[0] - As{};
  }

  template <class T>
  FANIN_INLINE T* writer(const Operand<T>& operand, i64 row) const { return operand.first + row * operand.row_stride; }

  template <class T, class V>
  FANIN_INLINE void write(const Operand<T>& operand, T* row, int j, V x) const {
    if (operand.streams) stream(row + offset(operand, j), x);
    else store<kWidth>(row + offset(operand, j), x);
  }

  template <class T, class V>
  FANIN_INLINE void write_narrow(const Operand<T>& operand, i64 row, V x) const { store<kHeads>(writer(operand, row), x); }

  template <class T, class V>
  FANIN_INLINE void write_edge(const Operand<T>& operand, i32 edge, V x) const { write_narrow(operand, edge, x); }

  template <class T>
  FANIN_INLINE void flush(const Operand<T>&, i32) const {}

  template <bool kWide, bool kToWrite, class T>
  FANIN_INLINE void prefetch(const Operand<T>& operand, i64 row) const {
    if (kToWrite && kWide && operand.streams) return;
    const char* first = reinterpret_cast<const char*>(fetch(operand, row));
    constexpr int kBytes = kWide && !kTabled ? (kRolled ? 512 : kValues * kWidth * sizeof(T)) : 1;
    FANIN_UNROLL for (int byte = 0; byte < kBytes && byte < 1024; byte += 64) __builtin_prefetch(first + byte, kToWrite);
    // A row that does not start on a cache line ends in one more. So do all of NumPy's, which is aligned to 16 bytes.
    if (kBytes > 16 && kBytes <= 1024 && !kRolled && operand.straddles)
      __builtin_prefetch(first + (offset(operand, kValues - 1) + kWidth - 1) * i64{sizeof(T)}, kToWrite);
  }
};

// The narrow value of pack j's head, in every lane.
template <class V>
FANIN_INLINE V spread(V narrow, int j) {
  if constexpr (kHeads == 1) return narrow;
  else return (V)shuffle((Value)narrow, Value{}, splat_index(j / kPacks));
}

// Sums a wide value over each head's columns.
struct Total {
  Value heads[kHeads] = {};
  Value odd_packs = {};  // of a lone head, whose one chain of additions would leave the processor waiting

  FANIN_INLINE Value& sum_for(int j) { return kRolled ? heads[0] : kHeads == 1 && j % 2 ? odd_packs : heads[j / kPacks]; }

  FANIN_INLINE void add(const Tile& tile, int j, Value x) {
    if (tile.overlaps(j)) x = lane_numbers() >= IndexLane(kWidth - tile.columns % kWidth) ? x : splat(0);
    sum_for(j) += x;
  }

  FANIN_INLINE void add(const Tile& tile, int j, Value a, Value b) {
    if (tile.overlaps(j)) add(tile, j, a * b);
    else sum_for(j) = mul_add(a, b, sum_for(j));
  }

  // A butterfly that transposes as it adds, so that lane h ends with head h. A lone head ends in every lane.
  FANIN_INLINE Value result(const Tile&) {
    const Index lane = lane_numbers();
    if (kHeads == 1 && kPacks > 1) heads[0] += odd_packs;
    if (kWidth < kLanes) FANIN_UNROLL for (Value& head : heads) head = lane < kWidth ? head : splat(0);
    FANIN_UNROLL for (int bit = 0; bit < __builtin_ctz(kLanes); ++bit) {
      const int step = 1 << bit;
      const Index upper = ((lane >> bit) & 1) * kLanes;
      FANIN_UNROLL for (int head = 0; head < kHeads; ++head) {
        if (head % (2 * step) != 0) continue;
        const Value a = heads[head], b = heads[head + step < kHeads ? head + step : head];
        heads[head] = shuffle(a, b, lane + upper) + shuffle(a, b, (lane ^ step) + upper);
      }
    }
    return heads[0];
  }
};

}  // namespace fanin
