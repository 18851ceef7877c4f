// What the extension's operators share.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "common/args.h"

namespace fanin {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

// Every host has vectors of this size, and the extension is built for no particular one. They may lie at any id.
typedef i32 FourIds __attribute__((vector_size(16), aligned(4), may_alias));

inline FourIds& four_at(i32* ids) { return *reinterpret_cast<FourIds*>(ids); }
inline const FourIds& four_at(const i32* ids) { return *reinterpret_cast<const FourIds*>(ids); }

inline i32* int32_data(const Tensor& tensor, const char* name) {
  STD_TORCH_CHECK(tensor.is_cpu() && tensor.is_contiguous() && tensor.scalar_type() == ScalarType::Int,
                  name, " must be a contiguous int32 tensor on the CPU");
  return static_cast<i32*>(tensor.data_ptr());
}

template <class Number>
const Number* data_or_null(const Tensor& tensor) {
  if (!tensor.numel()) return nullptr;
  STD_TORCH_CHECK(tensor.is_cpu() && tensor.is_contiguous() && tensor.element_size() == sizeof(Number),
                  "expected a contiguous tensor of ", sizeof(Number), "-byte numbers on the CPU");
  return static_cast<const Number*>(tensor.data_ptr());
}

inline Tensor new_int32(const Tensor& like, i64 count) { return torch::stable::new_empty(like, {count}); }

// Threads take tasks as they come free, on torch's own pool.
template <class Task>
void run_tasks(i64 tasks, const Task& task) {
  if (tasks == 1) return task(0);
  std::atomic<i64> next{0};
  torch::stable::parallel_for(0, std::min<i64>(tasks, torch::stable::get_num_threads()), 1, [&](int64_t, int64_t) {
    for (i64 taken; (taken = next.fetch_add(1, std::memory_order_relaxed)) < tasks;) task(taken);
  });
}

}  // namespace fanin
