// common/typed_matmul.h on the CPU: a register tile of kTileRows by two vectors, over packed panels.
#pragma once

#include "cpu/value.h"

#include "common/typed_matmul.h"

namespace fanin {

constexpr int kTileRows = 6, kPanel = 2 * kLanes;  // twelve accumulators, of sixteen registers
constexpr int kDepth = 2048 / sizeof(Real);        // of a tile of rows, which then fills a third of L1
constexpr int kBlockRows = (1 << 18) / (kPanel * sizeof(Real));  // packed weights, half of a small L2
constexpr int kOuterDepth = 128, kOuterPanels = 16;

struct PanelRow {
  Value low, high;
};

FANIN_INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }

// Columns past the end are zero. They only reach columns of the result that are never stored.
FANIN_INLINE PanelRow load_panel_row(const Real* from, i64 columns) {
  if (columns >= kPanel) return {load<Value, kLanes>(from), load<Value, kLanes>(from + kLanes)};
  Real padded[kPanel] = {};
  for (int column = 0; column < columns; ++column) padded[column] = from[column];
  return {load<Value, kLanes>(padded), load<Value, kLanes>(padded + kLanes)};
}

FANIN_INLINE void store_panel_row(Real* to, Value low, Value high, i64 columns) {
  if (columns >= kPanel) return store<kLanes>(to, low), store<kLanes>(to + kLanes, high);
  const Value whole[2] = {low, high};
  FANIN_COPY(to, whole, columns * sizeof(Real));
}

// end(i, start(i) + the sum over steps of left(i, step) * panel[step]), for each row i of the tile.
template <class Start, class Left, class End>
FANIN_INLINE void multiply_tile(const PanelRow* panel, i64 steps, Start start, Left left, End end) {
  Value low[kTileRows], high[kTileRows];
  FANIN_UNROLL for (int i = 0; i < kTileRows; ++i) {
    const PanelRow first = start(i);
    low[i] = first.low, high[i] = first.high;
  }
  _Pragma("GCC unroll 4") for (i64 step = 0; step < steps; ++step) {
    const Value panel_low = panel[step].low, panel_high = panel[step].high;
    FANIN_UNROLL for (int i = 0; i < kTileRows; ++i) {
      const Value factor = splat(left(i, step));
      low[i] = mul_add(factor, panel_low, low[i]);
      high[i] = mul_add(factor, panel_high, high[i]);
    }
  }
  FANIN_UNROLL for (int i = 0; i < kTileRows; ++i) end(i, low[i], high[i]);
}

// One block of the weights stays in L2, while each tile of rows stays in L1 and meets all its panels.
template <bool kStreams>
FANIN_INLINE void multiply_block(const TypedMatmul& job, const Item& item, const PanelRow* panels, i64 depth, i64 steps,
                                 i64 left, i64 right) {
  const i64 k = job.k, p = job.p, last = item.end - 1;
  const i64 ahead = steps < 128 ? 4 * kTileRows : kTileRows;
  for (i64 first = item.begin; first <= last; first += kTileRows) {
    const Real *x[kTileRows], *next[kTileRows];
    Real* out[kTileRows];
    FANIN_UNROLL for (int i = 0; i < kTileRows; ++i) {
      const i64 row = job.row(least(first + i, last));  // a short tile repeats its last row
      x[i] = job.x + row * k + depth, out[i] = job.out + row * p;
      next[i] = job.x + job.row(least(first + ahead + i, last)) * k + depth;
    }
    const PanelRow* panel = panels;
    for (i64 column = left; column < right; column += kPanel, panel += steps) {
      FANIN_UNROLL for (int i = 0; i < kTileRows; ++i) {
        if (column - left < steps) __builtin_prefetch(next[i] + column - left);  // spread over the panels
        if (!kStreams) __builtin_prefetch(out[i] + column, 1);
      }
      multiply_tile(
          panel, steps, [&](int i) FANIN_LAMBDA { return !kStreams && depth ? load_panel_row(out[i] + column, p - column) : PanelRow{}; },
          [&](int i, i64 step) FANIN_LAMBDA { return x[i][step]; },
          [&](int i, Value low, Value high) FANIN_LAMBDA {
            if (kStreams) stream(out[i] + column, low), stream(out[i] + column + kLanes, high);
            else store_panel_row(out[i] + column, low, high, p - column);
          });
    }
  }
}

inline void multiply_item(const TypedMatmul& job, const Item& item, i64 total_rows) {
  const i64 k = job.k, p = job.p, depth_blocks = (k + kDepth - 1) / kDepth, block_depth = (k + depth_blocks - 1) / depth_blocks;
  const i64 block_columns = kBlockRows / block_depth * kPanel;
  const bool streams = kCanStream<Real> && depth_blocks == 1 && p % kPanel == 0 && reinterpret_cast<u64>(job.out) % 64 == 0 &&
                       total_rows * p * i64{sizeof(Real)} >= kStreamFromBytes;
  PanelRow panels[kBlockRows];
  for (i64 left = 0; item.end > item.begin && left < p; left += block_columns) {
    for (i64 depth = 0; depth < k; depth += block_depth) {
      const i64 right = least(left + block_columns, p), steps = least(block_depth, k - depth);
      PanelRow* packed = panels;
      for (i64 column = left; column < right; column += kPanel)
        for (i64 step = depth; step < depth + steps; ++step)
          *packed++ = load_panel_row(job.y + (item.row * k + step) * p + column, p - column);
      if (streams) multiply_block<true>(job, item, panels, depth, steps, left, right);
      else multiply_block<false>(job, item, panels, depth, steps, left, right);
    }
  }
  finish_streaming();
}

// Rows [top, bottom) of one item's outer product.
inline void outer_item(const TypedMatmul& job, i64 index, i64 top, i64 bottom) {
  const Item item = job.items[index];
  const i64 k = job.k, p = job.p;
  Real* out = job.outer_product_of(index);
  PanelRow panels[kOuterPanels][kOuterDepth];
  Real strip[kOuterDepth][kTileRows];
  const Real* x[kOuterDepth];
  for (i64 left = 0; left < p; left += kOuterPanels * kPanel) {
    const i64 num_panels = least(kOuterPanels, (p - left + kPanel - 1) / kPanel);
    for (i64 begin = item.begin; begin == item.begin || begin < item.end; begin += kOuterDepth) {
      const i64 steps = least(kOuterDepth, item.end - begin);
      for (i64 step = 0; step < steps; ++step) {
        const i64 row = job.row(begin + step);
        x[step] = job.x + row * k;
        for (i64 at = top; at < bottom; at += 64 / sizeof(Real)) __builtin_prefetch(x[step] + at);
        for (i64 panel = 0, column = left; panel < num_panels; ++panel, column += kPanel)
          panels[panel][step] = load_panel_row(job.y + row * p + column, p - column);
      }
      for (i64 first = top; first < bottom; first += kTileRows) {
        const auto row_of = [&](int i) FANIN_LAMBDA { return least(first + i, bottom - 1); };
        for (i64 step = 0; step < steps; ++step) {
          if (first + kTileRows <= bottom) FANIN_COPY(strip[step], x[step] + first, sizeof(strip[step]));
          else FANIN_UNROLL for (int i = 0; i < kTileRows; ++i) strip[step][i] = x[step][row_of(i)];
        }
        for (i64 panel = 0, column = left; panel < num_panels; ++panel, column += kPanel) {
          const auto at = [&](int i) FANIN_LAMBDA { return out + row_of(i) * p + column; };
          multiply_tile(
              panels[panel], steps,
              [&](int i) FANIN_LAMBDA { return begin > item.begin ? load_panel_row(at(i), p - column) : PanelRow{}; },
              [&](int i, i64 step) FANIN_LAMBDA { return strip[step][i]; },
              [&](int i, Value low, Value high) FANIN_LAMBDA { store_panel_row(at(i), low, high, p - column); });
        }
      }
    }
  }
}

}  // namespace fanin

// A task is one chunk of items. For an outer product it is a band of kBandRows rows of one chunk, or of one cut.
extern "C" void fanin_kernel(const fanin::Args& args, fanin::i64 task, fanin::i64) {
  using namespace fanin;
  const TypedMatmul job(args);
  const i64 bands = kOuter ? (job.k + kBandRows - 1) / kBandRows : 1, part = task / bands;
  const i64 top = task % bands * kBandRows, bottom = least(top + kBandRows, job.k);
  if (job.merges) {
    for (i64 element = top * job.p; element < bottom * job.p; ++element) job.merge(job.cuts[part], element);
    return;
  }
  for (i64 index = job.chunks[part]; index < job.chunks[part + 1]; ++index) {
    if constexpr (kOuter) outer_item(job, index, top, bottom);
    else multiply_item(job, job.items[index], args.size[3]);
  }
}
