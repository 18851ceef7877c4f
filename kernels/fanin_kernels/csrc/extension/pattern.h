// Which entries a sparse product has. device_structure.py finds the same on a GPU.
#pragma once

#include <utility>

#include "extension/tensors.h"

namespace fanin {

// The distinct columns of one row at a time, as a bitmap, which gives them back sorted.
class ColumnSet {
 public:
  explicit ColumnSet(i64 columns) : words_(columns / 64 + 1) {}

  void add(i32 column) {
    u64& word = words_[column / 64];
    if (!word) used_.push_back(column / 64);
    word |= u64{1} << column % 64;
  }

  // Each of these empties the set.
  i64 count() {
    i64 total = 0;
    for (i32 at : used_) total += __builtin_popcountll(std::exchange(words_[at], 0));
    used_.clear();
    return total;
  }

  void write_sorted(i32* out) {
    const auto write = [&](i64 at) {
      for (u64 word = std::exchange(words_[at], 0); word; word &= word - 1) *out++ = at * 64 + __builtin_ctzll(word);
    };
    if (used_.size() * 16 > words_.size()) {  // then looking at every word beats sorting
      for (size_t at = 0; at < words_.size(); ++at) write(at);
    } else {
      std::sort(used_.begin(), used_.end());
      for (i32 at : used_) write(at);
    }
    used_.clear();
  }

 private:
  std::vector<u64> words_;
  std::vector<i32> used_;
};

// Calls done(row, set) for each row of a @ b, until one call returns false. Both matrices are CSR.
template <class Done>
void for_each_product_row(const Tensor& a_offsets, const Tensor& a_columns, const Tensor& b_offsets,
                          const Tensor& b_columns, i64 num_columns, const Done& done) {
  const i32 *a_offset = int32_data(a_offsets, "a_offsets"), *a_column = int32_data(a_columns, "a_columns");
  const i32 *b_offset = int32_data(b_offsets, "b_offsets"), *b_column = int32_data(b_columns, "b_columns");
  constexpr i64 kRun = 32;
  const i64 rows = a_offsets.numel() - 1;
  std::atomic<i64> next{0};
  run_tasks(std::clamp<i64>(rows / kRun, 1, torch::stable::get_num_threads()), [&](i64) {
    ColumnSet set(num_columns);
    for (i64 first; (first = next.fetch_add(kRun)) < rows;) {
      for (i64 row = first; row < std::min(first + kRun, rows); ++row) {
        for (i32 e = a_offset[row]; e < a_offset[row + 1]; ++e)
          for (i32 f = b_offset[a_column[e]], end = b_offset[a_column[e] + 1]; f < end; ++f) set.add(b_column[f]);
        if (!done(row, set)) return;
      }
    }
  });
}

// The length of each row. Counting stops once the total passes `limit`, and later rows then read 0.
inline Tensor count_product(Tensor a_offsets, Tensor a_columns, Tensor b_offsets, Tensor b_columns,
                            int64_t num_columns, int64_t limit) {
  Tensor lengths = new_int32(a_offsets, a_offsets.numel() - 1);
  i32* length = int32_data(lengths, "lengths");
  std::fill_n(length, lengths.numel(), 0);
  std::atomic<i64> total{0};
  for_each_product_row(a_offsets, a_columns, b_offsets, b_columns, num_columns,
                       [&](i64 row, ColumnSet& set) { return (total += length[row] = set.count()) <= limit; });
  return lengths;
}

// Trusts: `offsets` are the running sums of count_product.
inline void fill_product(Tensor a_offsets, Tensor a_columns, Tensor b_offsets, Tensor b_columns, int64_t num_columns,
                         Tensor offsets, Tensor columns) {
  const i32* offset = int32_data(offsets, "offsets");
  i32* column = int32_data(columns, "columns");
  for_each_product_row(a_offsets, a_columns, b_offsets, b_columns, num_columns,
                       [&](i64 row, ColumnSet& set) { return set.write_sorted(column + offset[row]), true; });
}

}  // namespace fanin
