// Which entries a sparse product has. device_structure.py finds the same on a GPU.
#pragma once

#include <utility>

#include "extension/tensors.h"

namespace fanin {

// The entries of a @ b, a row at a time, from two CSR matrices.
struct Paths {
  const i32 *a_offset, *a_column, *b_offset, *b_column;
  i64 rows, a_entries;

  Paths(const Tensor& a_offsets, const Tensor& a_columns, const Tensor& b_offsets, const Tensor& b_columns)
      : a_offset(int32_data(a_offsets, "a_offsets")), a_column(int32_data(a_columns, "a_columns")),
        b_offset(int32_data(b_offsets, "b_offsets")), b_column(int32_data(b_columns, "b_columns")),
        rows(a_offsets.numel() - 1), a_entries(a_columns.numel()) {}

  // Calls visit(begin, end) with the columns of each row of b that this row of a leads to.
  template <class Visit>
  void from(i64 row, const Visit& visit) const {
    constexpr i64 kAhead = 8;
    for (i64 e = a_offset[row], end = a_offset[row + 1]; e < end; ++e) {
      if (e + 2 * kAhead < a_entries) {
        __builtin_prefetch(b_offset + a_column[e + 2 * kAhead]);
        __builtin_prefetch(b_column + b_offset[a_column[e + kAhead]]);
      }
      visit(b_column + b_offset[a_column[e]], b_column + b_offset[a_column[e] + 1]);
    }
  }
};

// Finds the distinct columns of one row at a time in a bitmap, which is all zeros between rows.
// Whether a column is new, or a word is empty, cannot be predicted, so the loops do not branch on either.
class ColumnSet {
 public:
  ColumnSet(const Paths& paths, i64 columns) : paths_(paths), words_(columns / 64 + 1), used_(words_.size() / 64 + 1) {}

  // Also leaves the columns in list_, in no order.
  i64 count(i64 row) {
    u64* word = words_.data();
    i64 found = 0;
    paths_.from(row, [&](const i32* at, const i32* end) {
      i32 *list = room_for(found + (end - at)), *next = list + found;
      for (; at < end; ++at) {
        const u32 column = *at;
        const u64 before = word[column / 64], after = before | u64{1} << column % 64;
        word[column / 64] = after;
        *next = column;
        next += before != after;
      }
      found = next - list;
    });
    if (found > i64(words_.size() / 4)) std::fill(words_.begin(), words_.end(), 0);
    else for (i64 at = 0; at < found; ++at) word[u32(list_[at]) / 64] = 0;
    return found;
  }

  void write_sorted(i64 row, i64 length, i32* out) {
    if (length <= kMostRanked) return write_by_rank(count(row), out);
    if (length * 16 < i64(used_.size())) {  // then sorting beats looking at every word
      count(row);
      return std::sort(out, std::copy_n(list_.data(), length, out));
    }

    u64 *word = words_.data(), *used = used_.data();
    i32 *list = room_for(2 * length + 1), *next = list;
    if (length * 2 > i64(words_.size())) {
      paths_.from(row, [=](const i32* at, const i32* end) {
        for (; at < end; ++at) set(word, *at);
      });
      for (size_t at = 0; at < words_.size(); ++at) next = take<4>(word, at, next);
    } else {
      paths_.from(row, [=](const i32* at, const i32* end) {
        for (; at < end; ++at) set(word, *at), set(used, u32(*at) / 64);
      });
      i32 *first = list + length + 1, *last = first;
      for (size_t at = 0; at < used_.size(); ++at) last = take<4>(used, at, last);
      for (; first < last; ++first) next = take<2>(word, *first, next);
    }
    std::copy(list, next, out);
  }

 private:
  static constexpr i64 kMostRanked = 48;
  static constexpr i64 kSlack = 4;  // past the end of the list, for writes that are made before they are known to count

  static void set(u64* words, u32 bit) { words[bit / 64] |= u64{1} << bit % 64; }

  // Empties a word into the positions of its bits. The first kBlind are written whether or not they exist.
  template <int kBlind>
  static i32* take(u64* words, u32 at, i32* out) {
    u64 word = std::exchange(words[at], 0);
    do {
#pragma GCC unroll 4
      for (int step = 0; step < kBlind; ++step) {
        *out = at * 64 + __builtin_ctzll(word | u64{1} << 63);
        out += word != 0;
        word &= word - 1;
      }
    } while (word);
    return out;
  }

  i32* room_for(i64 size) {
    if (size + kSlack > i64(list_.size())) list_.resize(2 * size + kSlack);
    return list_.data();
  }

  // A column's place is the number of smaller ones.
  void write_by_rank(i64 length, i32* out) {
    i32* list = room_for(length);
    for (i64 first = 0; first < length; first += 4) {
      const FourIds four = four_at(list + first);
      FourIds ranks{};
      for (i64 at = 0; at < length; ++at) ranks -= list[at] < four;
      for (i64 lane = 0; lane < 4 && first + lane < length; ++lane) out[ranks[lane]] = four[lane];
    }
  }

  const Paths paths_;
  std::vector<u64> words_, used_;  // a bit for each column, and for each word of those
  std::vector<i32> list_;
};

// Calls work(first, last, set) for runs of rows, on all threads, until it returns false.
template <class Work>
void for_each_run(const Paths& paths, i64 num_columns, const Work& work) {
  const i64 threads = std::clamp<i64>(paths.rows / 32, 1, torch::stable::get_num_threads());
  const i64 run = std::clamp<i64>(paths.rows / (threads * 256), 8, 512);  // a prefetch past a run's end is wasted
  std::atomic<i64> next{0};
  run_tasks(threads, [&](i64) {
    ColumnSet set(paths, num_columns);
    for (i64 first; (first = next.fetch_add(run)) < paths.rows;)
      if (!work(first, std::min(first + run, paths.rows), set)) return;
  });
}

// The length of each row. Counting stops soon after the total passes `limit`, and later rows then read 0.
inline Tensor count_product(Tensor a_offsets, Tensor a_columns, Tensor b_offsets, Tensor b_columns,
                            int64_t num_columns, int64_t limit) {
  const Paths paths(a_offsets, a_columns, b_offsets, b_columns);
  Tensor lengths = new_int32(a_offsets, paths.rows);
  i32* length = int32_data(lengths, "lengths");
  std::fill_n(length, paths.rows, 0);
  std::atomic<i64> total{0};
  for_each_run(paths, num_columns, [&](i64 first, i64 last, ColumnSet& set) {
    i64 found = 0;
    for (i64 row = first, room = limit - total; row < last && found <= room; ++row)
      found += length[row] = set.count(row);
    return (total += found) <= limit;
  });
  return lengths;
}

// Trusts: `offsets` are the running sums of count_product.
inline void fill_product(Tensor a_offsets, Tensor a_columns, Tensor b_offsets, Tensor b_columns, int64_t num_columns,
                         Tensor offsets, Tensor columns) {
  const i32* offset = int32_data(offsets, "offsets");
  i32* column = int32_data(columns, "columns");
  const Paths paths(a_offsets, a_columns, b_offsets, b_columns);
  for_each_run(paths, num_columns, [&](i64 first, i64 last, ColumnSet& set) {
    for (i64 row = first; row < last; ++row) set.write_sorted(row, offset[row + 1] - offset[row], column + offset[row]);
    return true;
  });
}

}  // namespace fanin
