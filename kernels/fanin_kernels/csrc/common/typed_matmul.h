// Matrix products over rows grouped by type. With `rows(t)` the rows of type t:
//
//     kOuter == false:  out[rows(t)] = x[rows(t)] @ y[t]            x: (n, k)   y: (types, k, p)
//     kOuter == true:   out[t]       = x[rows(t)].T @ y[rows(t)]    x: (n, k)   y: (n, p)
//
// Work:   a type's rows are cut into items. Rows are read and written through the type order, never copied.
// Order:  an outer product's cut items leave partials, which a second launch adds in slot order.
// Trusts: the items and the order come from a checked relation.
#pragma once

namespace fanin {

// Tensors hold Stored numbers, and sums and partials are Real.
template <class Stored>
struct TypedProduct {
  const Item* items;
  const Cut* cuts;
  const i32 *chunks, *order;  // no order: the rows are sorted by type already
  const Stored *x, *y;
  Real* partials;
  Stored* out;
  i64 k, p;
  bool merges;

  // The positions are mirrored in launch/typed_matmul.py.
  FANIN_INLINE explicit TypedProduct(const Args& args)
      : items(tensor<Item>(args, 0)), cuts(tensor<Cut>(args, 1)), chunks(tensor<i32>(args, 2)),
        order(tensor<i32>(args, 3)), x(tensor<Stored>(args, 4)), y(tensor<Stored>(args, 5)),
        partials(tensor<Real>(args, 6)), out(tensor<Stored>(args, 7)),
        k(args.size[0]), p(args.size[1]), merges(args.size[2]) {}

  FANIN_INLINE i64 row(i64 position) const { return order ? order[position] : position; }

  FANIN_INLINE Real* outer_product_of(i64 index) const {
    return items[index].cut < 0 ? out + items[index].row * k * p : partials + index * k * p;
  }

  FANIN_INLINE Real merged(const Cut& cut, i64 element) const {
    Real total = 0;
    for (i64 slot = cut.first_slot; slot < cut.first_slot + cut.slots; ++slot) total += partials[slot * k * p + element];
    return total;
  }

  FANIN_INLINE void merge(const Cut& cut, i64 element) const { out[cut.row * k * p + element] = merged(cut, element); }
};

using TypedMatmul = TypedProduct<Real>;

}  // namespace fanin
