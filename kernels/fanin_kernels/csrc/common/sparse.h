// A sparse product, sampled at the entries of a third matrix. It is also both of its own gradients.
//
//     kProduct:   out[c] = the sum of a[e] * b[f], over entries c = (i, j), e = (i, k) and f = (j, k)
//     otherwise:  out[c] = the sum of a[e], over entries c = (i, j) and e = (i, j)
//
// Order:  one writer per entry, and no atomics. An absent entry takes no part, so it never meets an infinity.
// Trusts: the three matrices' sizes agree.
#pragma once

namespace fanin {

struct Rows {
  const i32 *offsets, *columns, *ids;  // no ids: the entries came in this order

  FANIN_INLINE Rows(const Args& args, int first)
      : offsets(tensor<i32>(args, first)), columns(tensor<i32>(args, first + 1)), ids(tensor<i32>(args, first + 2)) {}

  FANIN_INLINE i32 begin(i64 row) const { return offsets[row]; }
  FANIN_INLINE i32 end(i64 row) const { return offsets[row + 1]; }
  FANIN_INLINE i32 length(i64 row) const { return end(row) - begin(row); }
  FANIN_INLINE i32 id(i32 position) const { return ids ? ids[position] : position; }
};

}  // namespace fanin
