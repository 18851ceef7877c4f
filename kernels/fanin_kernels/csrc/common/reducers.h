// Running reductions, written once for both devices.
//
// After `start`, each can `add` one message and `merge` another's state, so a long row may be cut anywhere.
#pragma once

namespace fanin {

// What a new score does to the sums that its softmax weighs.
struct Rescale {
  Value earlier, latest;
};

struct Sum {
  Value total;

  FANIN_INLINE void start() { total = splat(0); }
  FANIN_INLINE void add(Value x) { total += x; }
  FANIN_INLINE void add(Value a, Value b) { total = mul_add(a, b, total); }
  FANIN_INLINE void add(Rescale by, Value x) { total = mul_add(total, by.earlier, by.latest * x); }
  FANIN_INLINE void merge(const Sum& other) { add(other.total); }
  FANIN_INLINE void merge(Rescale by, const Sum& other) { add(by, other.total); }
};

struct IntegerSum {
  Integer total;

  FANIN_INLINE void start() { total = Integer{}; }
  FANIN_INLINE void add(Integer x) { total = op::add(total, x); }
  FANIN_INLINE void merge(const IntegerSum& other) { add(other.total); }
};

struct Product {
  Value total;

  FANIN_INLINE void start() { total = splat(1); }
  FANIN_INLINE void add(Value x) { total *= x; }
  FANIN_INLINE void merge(const Product& other) { add(other.total); }
};

// Welford's method, and Chan's to merge. Squares are taken about the mean, so a large mean cannot swamp them.
struct Moments {
  Value count, mean, squares;

  FANIN_INLINE void start() { count = mean = squares = splat(0); }

  FANIN_INLINE void add(Value x) {
    const Value gap = x - mean;
    count += 1;
    mean += gap / count;
    squares = mul_add(gap, x - mean, squares);
  }

  FANIN_INLINE void merge(const Moments& other) {
    const Value gap = other.mean - mean, both = count + other.count;
    const Value shift = gap * (both == 0 ? splat(0) : other.count / both);
    squares = mul_add(gap * count, shift, squares + other.squares);
    mean += shift;
    count = both;
  }

  FANIN_INLINE Value variance() const { return squares / count; }
};

// The sum of the exponentials is mass * exp(peak).
struct LogSumExp {
  Value peak, mass;

  FANIN_INLINE void start() { peak = splat(-infinity()), mass = splat(0); }
  FANIN_INLINE void add(Value x) { merge({x, splat(1)}); }

  FANIN_INLINE void merge(const LogSumExp& other) {
    // Equal infinities have no difference.
    const Value gap = other.peak == peak ? splat(1) : exp_nonpositive(-op::abs(other.peak - peak));
    const auto higher = other.peak > peak;
    mass = mul_add(higher ? mass : other.mass, gap, higher ? other.mass : mass);
    peak = higher ? other.peak : peak;
  }
};

template <bool kMax, class V>
FANIN_INLINE V worst() {
  constexpr i64 kMost = ~u64{0} >> 1;
  if constexpr (kSame<V, Value>) return splat(kMax ? -infinity() : infinity());
  else return splat_integer(kMax ? -kMost - 1 : kMost);
}

template <bool kMax, class V>
struct Extreme {
  V best;

  FANIN_INLINE void start() { best = worst<kMax, V>(); }
  FANIN_INLINE void add(V x) { best = kMax ? op::maximum(best, x) : op::minimum(best, x); }
  FANIN_INLINE void merge(const Extreme& other) { add(other.best); }
};

// An extreme and the edge that gave it. A NaN beats every number, and the lowest edge id wins a tie.
template <bool kMax, class V>
struct Winner {
  static constexpr i32 kNoEdge = 0x7fffffff;

  V best;
  Index edge;

  FANIN_INLINE void start() { best = worst<kMax, V>(), edge = splat_index(kNoEdge); }

  static FANIN_INLINE auto beats(V a, V b) { return (kMax ? a > b : a < b) | ((a != a) & (b == b)); }

  // Edges arrive in rising id order, so a tie keeps the holder.
  template <class Id>
  FANIN_INLINE void add(V x, const Id& id) { take(beats(x, best) | (edge == kNoEdge), x, splat_index(id)); }

  FANIN_INLINE void merge(const Winner& other) {
    take(beats(other.best, best) | (!beats(best, other.best) & (other.edge < edge)), other.best, other.edge);
  }

  template <class Mask>
  FANIN_INLINE void take(Mask wins, V x, Index id) {
    best = wins ? x : best;
    edge = wins ? id : edge;
  }
};

// Online softmax, at one exponential a score. The peak starts finite, so that -inf scores weigh 0, not NaN.
struct Softmax {
  static FANIN_INLINE Real lowest() { return sizeof(Real) == 4 ? bit_cast<float>(0xff7fffffu) : bit_cast<double>(~(u64{1} << 52)); }

  Value peak, mass;

  FANIN_INLINE void start() { peak = splat(lowest()), mass = splat(0); }

  FANIN_INLINE Rescale add(Value score) {
    const Rescale by = raise(score);
    mass = mul_add(mass, by.earlier, by.latest);
    return by;
  }

  FANIN_INLINE Rescale merge(const Softmax& other) {
    const Rescale by = raise(other.peak);
    mass = mul_add(mass, by.earlier, by.latest * other.mass);
    return by;
  }

  // 0 for a group that is all -inf; NaN for one that holds +inf, as in torch.
  FANIN_INLINE Value scale() const { return mass == 0 ? splat(0) : 1 / mass + (peak - peak); }

  FANIN_INLINE Rescale raise(Value score) {
    const Value gap = exp_nonpositive(-op::abs(score - peak));
    const auto higher = score > peak;
    peak = higher ? score : peak;
    return {higher ? gap : splat(1), higher ? splat(1) : gap};
  }
};

}  // namespace fanin
