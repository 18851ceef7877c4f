// common/typed_matmul.h on the CPU: a register tile of kTileRows by up to kPanelValues vectors, over packed panels.
//
// With no items, all the rows are of one type, and the tasks share them evenly.
// Each number is one chain of multiply-adds, however the work is cut.
#pragma once

#include "cpu/value.h"

#include "common/typed_matmul.h"

namespace fanin {

constexpr int kTileRows = 6, kPanel = kPanelValues * kLanes;
constexpr int kDepth = 2048 / sizeof(Real);        // of a tile of rows, which then fills a third of L1
constexpr int kBlockRows = (1 << 18) / (kPanel * sizeof(Real));  // packed weights, half of a small L2
constexpr int kOuterDepth = 64, kOuterPanels = 256 / kPanel;
constexpr int kLine = 64 / sizeof(Real);

using PanelRow = Value[kPanelValues];

FANIN_INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }

// Columns past the end are zero. They only reach columns of the result that are never stored.
FANIN_INLINE Value load_some(const Real* from, i64 columns) {
  if (columns >= kLanes) return load<Value, kLanes>(from);
  return load_first(from, columns);
}

FANIN_INLINE void store_some(Real* to, Value x, i64 columns) {
  if (columns >= kLanes) store<kLanes>(to, x);
  else store_first(to, x, columns);
}

FANIN_INLINE void pack(PanelRow& to, const Real* from, i64 columns) {
  FANIN_UNROLL for (int j = 0; j < kPanelValues; ++j)
    if (j * kLanes < columns) to[j] = load_some(from + j * kLanes, columns - j * kLanes);
}

// Where a tile's sums go.
struct Sums {
  Real* rows[kTileRows];
  i64 columns;  // that are left in them
  bool resume, stream;
};

// sums[i] += left(i, step) * panel[step], for each row i of the tile. A last panel takes only the vectors that it needs.
template <int kValues = kPanelValues, class Left, class Meanwhile>
FANIN_INLINE void multiply_tile(const PanelRow* panel, i64 steps, const Sums& out, Left left, Meanwhile meanwhile) {
  if constexpr (kValues > 1) {
    if (out.columns <= (kValues - 1) * kLanes) return multiply_tile<kValues - 1>(panel, steps, out, left, meanwhile);
  }
  const auto columns = [&](int j) FANIN_LAMBDA { return j < kValues - 1 ? kLanes : out.columns - j * kLanes; };
  Value sums[kTileRows][kValues];
  FANIN_UNROLL for (int i = 0; i < kTileRows; ++i)
    FANIN_UNROLL for (int j = 0; j < kValues; ++j) sums[i][j] = Value{};
  if (out.resume) {
    FANIN_UNROLL for (int i = 0; i < kTileRows; ++i)
      FANIN_UNROLL for (int j = 0; j < kValues; ++j) sums[i][j] = load_some(out.rows[i] + j * kLanes, columns(j));
  }
  for (i64 step = 0; step < steps; ++step) {
    meanwhile(step);
    FANIN_UNROLL for (int i = 0; i < kTileRows; ++i) {
      const Value factor = splat(left(i, step));
      FANIN_UNROLL for (int j = 0; j < kValues; ++j) sums[i][j] = mul_add(factor, panel[step][j], sums[i][j]);
    }
  }
  if (out.stream) {
    FANIN_UNROLL for (int i = 0; i < kTileRows; ++i)
      FANIN_UNROLL for (int j = 0; j < kValues; ++j) stream(out.rows[i] + j * kLanes, sums[i][j]);
  } else {
    FANIN_UNROLL for (int i = 0; i < kTileRows; ++i)
      FANIN_UNROLL for (int j = 0; j < kValues; ++j) store_some(out.rows[i] + j * kLanes, sums[i][j], columns(j));
  }
}

// One block of the weights stays in L2, while each tile of rows stays in L1 and meets all its panels.
inline void multiply_block(const TypedMatmul& job, const Item& item, const PanelRow* panels, i64 depth, i64 steps, i64 left,
                           i64 right, bool streams) {
  const i64 k = job.k, p = job.p, last = item.end - 1;
  const i64 ahead = steps < 128 ? 4 * kTileRows : 2 * kTileRows;
  for (i64 first = item.begin; first <= last; first += kTileRows) {
    const Real *x[kTileRows], *next[8];
    Sums out{{}, p - left, depth > 0, streams};
    FANIN_UNROLL for (int i = 0; i < kTileRows; ++i) {
      const i64 row = job.row(least(first + i, last));  // a short tile repeats its last row
      x[i] = job.x + row * k + depth, out.rows[i] = job.out + row * p + left;
      next[i] = job.x + job.row(least(first + ahead + i, last)) * k + depth;
    }
    FANIN_UNROLL for (int i = kTileRows; i < 8; ++i) next[i] = next[i - kTileRows] + kLine - 1;
    const PanelRow* panel = panels;
    for (i64 column = left; column < right; column += kPanel, panel += steps) {
      if (!streams) {
        for (Real* row : out.rows)
          for (i64 at = 0; at < least(kPanel, out.columns); at += kLine) __builtin_prefetch(row + at, 1);
      }
      // Later rows are fetched a little at each step, so that the processor never waits for a burst of them.
      multiply_tile(panel, steps, out, [&](int i, i64 step) FANIN_LAMBDA { return x[i][step]; },
                    [&](i64 step) FANIN_LAMBDA { __builtin_prefetch(next[step & 7] + step); });
      for (Real*& row : out.rows) row += kPanel;
      out.columns -= kPanel;
    }
  }
}

[[gnu::noinline]] inline void multiply_item(const TypedMatmul& job, const Item& item, i64 total_rows) {
  const i64 k = job.k, p = job.p, depth_blocks = (k + kDepth - 1) / kDepth, block_depth = (k + depth_blocks - 1) / depth_blocks;
  const i64 block_columns = kBlockRows / block_depth * kPanel;
  const bool streams = kCanStream<Real> && depth_blocks == 1 && p % kLine == 0 && reinterpret_cast<u64>(job.out) % 64 == 0 &&
                       total_rows * p * i64{sizeof(Real)} >= kStreamFromBytes;
  PanelRow panels[kBlockRows];
  for (i64 left = 0; item.end > item.begin && left < p; left += block_columns) {
    for (i64 depth = 0; depth < k; depth += block_depth) {
      const i64 right = least(left + block_columns, p), steps = least(block_depth, k - depth);
      PanelRow* packed = panels;
      for (i64 column = left; column < right; column += kPanel)
        for (i64 step = depth; step < depth + steps; ++step) pack(*packed++, job.y + (item.row * k + step) * p + column, p - column);
      multiply_block(job, item, panels, depth, steps, left, right, streams);
    }
  }
  finish_streaming();
}

// Rows [top, bottom) of one item's outer product.
[[gnu::noinline]] inline void outer_item(const TypedMatmul& job, const Item& item, Real* product, i64 top, i64 bottom) {
  const i64 k = job.k, p = job.p;
  PanelRow panels[kOuterPanels][kOuterDepth];
  Real band[kOuterDepth][kBandRows + kLanes];  // a copy, since rows a power of two apart would share few cache sets
  Real spare[kPanel] = {};                     // for the sums of a short tile's last rows
  const Real *next_x[kOuterDepth], *next_y[kOuterDepth];
  for (i64 left = 0; left < p; left += kOuterPanels * kPanel) {
    const i64 width = least(kOuterPanels * kPanel, p - left), num_strips = (bottom - top + kTileRows - 1) / kTileRows;
    const i64 x_lines = (bottom - top + 2 * kLine - 2) / kLine;
    for (i64 begin = item.begin; begin == item.begin || begin < item.end; begin += kOuterDepth) {
      const i64 steps = least(kOuterDepth, item.end - begin);
      for (i64 step = 0; step < steps; ++step) {
        const i64 row = job.row(begin + step), later = job.row(least(begin + step + kOuterDepth, item.end - 1));
        next_x[step] = job.x + later * k + top, next_y[step] = job.y + later * p + left;
        for (i64 column = 0; column < width; column += kPanel)
          pack(panels[column / kPanel][step], job.y + row * p + left + column, p - left - column);
        for (i64 at = 0; at < num_strips * kTileRows; at += kLanes)
          store<kLanes>(band[step] + at, top + at < bottom ? load_some(job.x + row * k + top + at, bottom - top - at) : Value{});
      }
      i64 tile = 0;  // each fetches one line of every row that comes next
      for (i64 column = 0; column < width; column += kPanel) {
        for (i64 strip = 0; strip < num_strips; ++strip, ++tile) {
          Sums out{{}, p - left - column, begin > item.begin, false};
          const i64 first = strip * kTileRows;
          FANIN_UNROLL for (int i = 0; i < kTileRows; ++i)
            out.rows[i] = top + first + i < bottom ? product + (top + first + i) * p + left + column : spare;
          const Real* const* next = tile < x_lines ? next_x : next_y;
          const i64 ahead = tile < x_lines ? least(tile * kLine, bottom - top - 1) : least((tile - x_lines) * kLine, width - 1);
          multiply_tile(panels[column / kPanel], steps, out, [&](int i, i64 step) FANIN_LAMBDA { return band[step][first + i]; },
                        [&](i64 step) FANIN_LAMBDA { __builtin_prefetch(next[step] + ahead, 0, 2); });
        }
      }
    }
  }
}

// Numbers [begin, end) of a cut type's outer product.
inline void merge_numbers(const TypedMatmul& job, const Cut& cut, i64 begin, i64 end) {
  for (i64 at = begin; at < end; at += kLanes) {
    Value total{};
    for (i64 slot = cut.first_slot; slot < cut.first_slot + cut.slots; ++slot)
      total += load_some(job.partials + slot * job.k * job.p + at, end - at);
    store_some(job.out + cut.row * job.k * job.p + at, total, end - at);
  }
}

}  // namespace fanin

// A task is one chunk of items. For an outer product it is a band of kBandRows rows of one chunk, or of one cut.
extern "C" void fanin_kernel(const fanin::Args& args, fanin::i64 task, fanin::i64 tasks) {
  using namespace fanin;
  const TypedMatmul job(args);
  const i64 bands = kOuter ? (job.k + kBandRows - 1) / kBandRows : 1, part = task / bands, parts = tasks / bands;
  const i64 top = task % bands * kBandRows, bottom = least(top + kBandRows, job.k);
  const i64 rows = args.size[3], streamed_rows = args.size[4], pieces = args.size[5];
  const auto run = [&](const Item& item, Real* product) FANIN_LAMBDA {
    if constexpr (kOuter) outer_item(job, item, product, top, bottom);
    else multiply_item(job, item, streamed_rows);
  };
  if (job.merges) {
    merge_numbers(job, job.items ? job.cuts[part] : Cut{0, 0, i32(pieces), 0}, top * job.p, bottom * job.p);
  } else if (job.items) {
    for (i64 index = job.chunks[part]; index < job.chunks[part + 1]; ++index)
      run(job.items[index], kOuter ? job.outer_product_of(index) : nullptr);
  } else {
    run({0, i32(rows * part / parts), i32(rows * (part + 1) / parts), -1}, pieces > 1 ? job.partials + part * job.k * job.p : job.out);
  }
}
