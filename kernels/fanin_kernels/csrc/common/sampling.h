// Which edges of one row a sample keeps. The host and CUDA both run this, and so draw the same edges.
//
// Each (seed, layer, node) has a random stream of its own, so a row's sample does not depend on what else is asked for.
// A row is given `slots_for` places in the result. Those that it does not fill get the edge id -1.
#pragma once

namespace fanin {

// Edges grouped by row. A row's are in order of id, or if there are times, of time and then of id.
struct Level {
  const i32 *rows, *neighbours, *ids;  // no ids: the edges came in this order
  const i64* times;
  const double* weights;
  i64 size;  // of `rows`
};

// The first position that holds `value` or more.
template <class Number>
FANIN_INLINE i32 first_from(const Number* sorted, i32 begin, i32 end, Number value) {
  for (i32 count = end - begin; count > 0;) {
    const i32 half = count / 2;
    begin += sorted[begin + half] < value ? count - half : 0;
    count = half;
  }
  return begin;
}

// The times from `lower` up to but not including `upper`: one of each for all rows, or one for each row.
struct Period {
  const i64 *lower, *upper;  // either may be null
  i64 step;
};

struct Span {
  const Level* level;
  i32 begin, end;

  FANIN_INLINE Span within(const Period& period, i64 query) const {
    if (!level->times) return *this;
    const i32 stop = period.upper ? first_from(level->times, begin, end, period.upper[query * period.step]) : end;
    return {level, period.lower ? first_from(level->times, begin, stop, period.lower[query * period.step]) : begin, stop};
  }
  FANIN_INLINE i32 size() const { return end - begin; }
  FANIN_INLINE i32 id(i32 at) const { return level->ids ? level->ids[begin + at] : begin + at; }
  FANIN_INLINE i32 neighbour(i32 at) const { return level->neighbours[begin + at]; }
  FANIN_INLINE double weight(i32 at) const { return level->weights ? level->weights[begin + at] : 1; }
};

// Mirrored in structure/neighbourhood.py.
enum Strategy { kUniform, kLast, kWeighted };

struct Draw {
  i64 fanout, seed, layer, strategy, replaces;  // a negative fanout keeps every edge
  const i32 *excluded_ids, *excluded_rows;      // each sorted by itself
  i32 num_excluded;

  FANIN_INLINE i32 excluded_at(i32 row) const {
    return first_from(excluded_rows, 0, num_excluded, row + 1) - first_from(excluded_rows, 0, num_excluded, row);
  }
  FANIN_INLINE bool excludes(i32 id) const {
    const i32 at = first_from(excluded_ids, 0, num_excluded, id);
    return at < num_excluded && excluded_ids[at] == id;
  }
  // Drawing as many more edges as a row has excluded ones leaves enough, with no look at the rest of the row.
  FANIN_INLINE i32 slots_for(i32 row, i32 degree) const {
    if (fanout < 0 || degree == 0) return degree;
    if (replaces) return i32(fanout);
    const i64 wanted = fanout + (strategy == kWeighted ? 0 : excluded_at(row));
    return wanted < degree ? i32(wanted) : degree;
  }
};

// SplitMix64.
struct Random {
  u64 state;

  FANIN_INLINE Random(u64 seed, u64 layer, u64 node) : state(seed) {
    state = next() ^ layer, state = next() ^ node, state = next();
  }
  FANIN_INLINE u64 next() {
    u64 x = state += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }
  // The top half of a 128-bit product. The bias is under bound / 2^64.
  FANIN_INLINE i32 below(i32 bound) {
    const u64 x = next();
    return i32(((x >> 32) * bound + ((x & 0xffffffff) * bound >> 32)) >> 32);
  }
  FANIN_INLINE double fraction() { return (double(next() >> 12) + 0.5) * 0x1p-52; }  // never 0 or 1
};

// Puts `value` at a place in a heap, whose largest is first, or as far below that as it belongs.
FANIN_INLINE void sink(i64* heap, i32 size, i64 at, i64 value) {
  for (i64 child; (child = 2 * at + 1) < size; at = child) {
    child += child + 1 < size && heap[child + 1] > heap[child];
    if (heap[child] <= value) break;
    heap[at] = heap[child];
  }
  heap[at] = value;
}

FANIN_INLINE void make_heap(i64* heap, i32 size) {
  for (i32 at = size / 2 - 1; at >= 0; --at) sink(heap, size, at, heap[at]);
}

constexpr i32 kFewChosen = 64;  // among which a search needs no table, and a sort no branch

// Of distinct positions. `spare` and `scratch` have as many places.
FANIN_INLINE void sort_chosen(i32* chosen, i32 count, i32* spare, i64* scratch) {
  if (count <= kFewChosen) {
    for (i32 i = 0; i < count; ++i) spare[i] = chosen[i];
    for (i32 i = 0; i < count; ++i) {
      i32 rank = 0;
      for (i32 j = 0; j < count; ++j) rank += spare[j] < spare[i];
      chosen[rank] = spare[i];
    }
    return;
  }
  for (i32 i = 0; i < count; ++i) scratch[i] = chosen[i];
  make_heap(scratch, count);
  for (i32 left = count - 1; left >= 0; --left) chosen[left] = i32(scratch[0]), sink(scratch, left, 0, scratch[left]);
}

// Floyd's algorithm: every set of `count` positions below `degree` is as likely. `table` has twice as many places.
FANIN_INLINE void choose(Random& random, i32 degree, i32 count, i32* chosen, i64* table) {
  const u32 places = count > kFewChosen ? 2 * u32(count) : 0;
  for (u32 at = 0; at < places; ++at) table[at] = -1;
  const auto place_of = [&](i32 position) {
    u32 at = u64{u32(position) * 0x9e3779b9u} * places >> 32;
    while (table[at] >= 0 && table[at] != position) at = at + 1 < places ? at + 1 : 0;
    return at;
  };
  for (i32 i = 0, last = degree - count; i < count; ++i, ++last) {
    const i32 drawn = random.below(last + 1);
    i32 repeats = 0;
    if (places) repeats = table[place_of(drawn)] >= 0;
    else for (i32 j = 0; j < i; ++j) repeats |= chosen[j] == drawn;
    chosen[i] = repeats ? last : drawn;
    if (places) table[place_of(chosen[i])] = chosen[i];
  }
}

// `choose` and then `sort_chosen`. If `scratch` can hold a bit for each edge, that serves as both the table and the sort.
FANIN_INLINE void choose_in_order(Random& random, i32 degree, i32 count, i32* chosen, i32* spare, i64* scratch) {
  const i64 words = (i64{degree} + 63) / 64;
  if (words > 2 * i64{count}) return choose(random, degree, count, chosen, scratch), sort_chosen(chosen, count, spare, scratch);
  u64* bits = reinterpret_cast<u64*>(scratch);
  for (i64 word = 0; word < words; ++word) bits[word] = 0;
  for (i32 last = degree - count; last < degree; ++last) {
    const i32 drawn = random.below(last + 1), position = bits[drawn >> 6] >> (drawn & 63) & 1 ? last : drawn;
    bits[position >> 6] |= u64{1} << (position & 63);
  }
  for (i32 word = 0; word < words; ++word)
    for (u64 left = bits[word]; left; left &= left - 1) *chosen++ = 64 * word + FANIN_LOWEST_BIT(left);
}

// The method of Efraimidis and Spirakis: each edge arrives after an exponential time at its rate, and the first win.
template <class Row, class Weight>
FANIN_INLINE i32 first_to_arrive(Random& random, const Row& edges, Weight weight, i32 count, i32* chosen, i64* heap) {
  const auto ranked = [](double time, i32 at) {
    i64 bits;
    FANIN_COPY(&bits, &time, sizeof bits);
    return bits >> 32 << 32 | at;
  };
  i32 size = 0;
  for (i32 at = 0; at < edges.size() && count > 0; ++at) {
    const double rate = weight(at), fraction = random.fraction();
    if (rate <= 0 || (size == count && ranked((1 - fraction) / rate, at) > heap[0])) continue;  // -log(x) >= 1 - x
    const i64 arrival = ranked(-log(fraction) / rate, at);
    if (size == count) {
      if (arrival < heap[0]) sink(heap, size, 0, arrival);
    } else if (heap[size++] = arrival; size == count) {
      make_heap(heap, size);
    }
  }
  for (i32 i = 0; i < size; ++i) chosen[i] = i32(heap[i]);
  return size;
}

// Sums of exponential gaps are sorted uniform points, so one pass over the weights meets them all.
template <class Row, class Weight>
FANIN_INLINE i32 with_replacement(Random& random, const Row& edges, Weight weight, i32 count, i32* chosen) {
  double total = 0, length = 0;
  i32 last = -1;
  for (i32 at = 0; at < edges.size(); ++at)
    if (weight(at) > 0) total += weight(at), last = at;
  if (last < 0) return 0;
  Random ahead = random;
  for (i64 i = 0; i <= count; ++i) length -= log(ahead.fraction());
  double point = 0, passed = weight(0);
  for (i32 i = 0, at = 0; i < count; ++i) {
    point -= log(random.fraction());
    while (at < last && passed <= point / length * total) passed += weight(++at);
    chosen[i] = at;
  }
  return count;
}

// `scratch` has two places for each slot.
template <class Row>
FANIN_INLINE void draw_row(const Draw& draw, i32 row, const Row& edges, i32 slots, i32* ids, i32* neighbours, i64* scratch) {
  const i32 degree = edges.size();
  const bool excludes = draw.excluded_at(row) > 0, is_weighted = draw.strategy == kWeighted;
  const auto weight = [&](i32 at) { return excludes && draw.excludes(edges.id(at)) ? 0 : edges.weight(at); };
  i32 *chosen = ids, count = slots;
  Random random(draw.seed, draw.layer, row);
  if (draw.replaces && draw.fanout >= 0) {
    if (is_weighted || excludes) count = with_replacement(random, edges, weight, slots, chosen);
    else for (i32 i = 0; i < slots; ++i) chosen[i] = random.below(degree);
  } else if (is_weighted && slots < degree) {
    sort_chosen(chosen, count = first_to_arrive(random, edges, weight, slots, chosen, scratch), neighbours, scratch);
  } else {
    if (slots == degree || draw.strategy == kLast) for (i32 i = 0; i < slots; ++i) chosen[i] = degree - slots + i;
    else choose_in_order(random, degree, slots, chosen, neighbours, scratch);
    if (is_weighted || excludes) {
      count = 0;
      for (i32 i = 0; i < slots; ++i)
        if (weight(chosen[i]) > 0) chosen[count++] = chosen[i];
    }
    if (draw.fanout >= 0 && count > draw.fanout) {  // fewer of the spare ones were needed
      const i32 wanted = i32(draw.fanout);
      if (draw.strategy == kLast) for (i32 i = 0; i < wanted; ++i) neighbours[i] = count - wanted + i;
      else choose(random, count, wanted, neighbours, scratch);
      for (i32 i = 0; i < wanted; ++i) neighbours[i] = chosen[neighbours[i]];
      for (i32 i = 0; i < wanted; ++i) chosen[i] = neighbours[i];
      sort_chosen(chosen, count = wanted, neighbours, scratch);
    }
  }
  for (i32 i = 0; i < count; ++i) neighbours[i] = edges.neighbour(chosen[i]), ids[i] = edges.id(chosen[i]);
  for (i32 i = count; i < slots; ++i) neighbours[i] = ids[i] = -1;
}

}  // namespace fanin
