// Whether a caller's tensor still holds what it did. Torch's `equal` is slower, and takes -0 for 0 and no NaN for itself.
#pragma once

#include <cstring>

#include "extension/tensors.h"

namespace fanin {

// Trusts: both are contiguous, on the CPU, and of one size in bytes.
inline bool same_bytes(Tensor a, Tensor b) {
  constexpr i64 kRun = 1 << 18;
  const i64 bytes = a.numel() * a.element_size();
  const char *left = static_cast<const char*>(a.data_ptr()), *right = static_cast<const char*>(b.data_ptr());
  std::atomic<bool> same{true};
  run_tasks((bytes + kRun - 1) / kRun, [&](i64 run) {
    if (same && std::memcmp(left + run * kRun, right + run * kRun, std::min(kRun, bytes - run * kRun))) same = false;
  });
  return same;
}

}  // namespace fanin
