// common/typed_matmul.h on the CPU: a register tile of kTileRows by two vectors, over packed panels.
#pragma once

#include "cpu/value.h"

#include "common/typed_matmul.h"

namespace fanin {

constexpr int kTileRows = 6, kPanel = 2 * kLanes;  // twelve accumulators, of sixteen registers
constexpr int kDepth = 1024 / sizeof(Real);        // of a packed panel, which then fills half of L1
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

inline void multiply_item(const TypedMatmul& job, const Item& item) {
  const i64 k = job.k, p = job.p, count = item.end - item.begin;
  const Real* weights = job.y + item.row * k * p;
  PanelRow panel[kDepth];
  for (i64 column = 0; count && column < p; column += kPanel) {
    for (i64 depth = 0; depth < k; depth += kDepth) {
      const i64 steps = least(kDepth, k - depth);
      for (i64 step = 0; step < steps; ++step) panel[step] = load_panel_row(weights + (depth + step) * p + column, p - column);
      for (i64 first = 0; first < count; first += kTileRows) {
        const Real* x[kTileRows];
        Real* out[kTileRows];
        FANIN_UNROLL for (int i = 0; i < kTileRows; ++i) {
          const i64 row = job.row(item.begin + least(first + i, count - 1));  // a short tile repeats its last row
          x[i] = job.x + row * k + depth, out[i] = job.out + row * p + column;
          __builtin_prefetch(out[i], 1);
        }
        for (i64 next = first + kTileRows; column == 0 && next < least(first + 2 * kTileRows, count); ++next)
          for (i64 step = 0; step < steps; step += 64 / sizeof(Real))
            __builtin_prefetch(job.x + job.row(item.begin + next) * k + depth + step);
        multiply_tile(
            panel, steps, [&](int i) FANIN_LAMBDA { return depth ? load_panel_row(out[i], p - column) : PanelRow{}; },
            [&](int i, i64 step) FANIN_LAMBDA { return x[i][step]; },
            [&](int i, Value low, Value high) FANIN_LAMBDA { store_panel_row(out[i], low, high, p - column); });
      }
    }
  }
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
    else multiply_item(job, job.items[index]);
  }
}
