// Copies the rows of a large batch's features.
#pragma once

#include <cstring>
#if defined(__SSE2__)
#include <emmintrin.h>
#endif

#include "extension/tensors.h"

namespace fanin {

// Streaming stores leave the cache to the rows that are read, and do not first fetch the lines that they fill.
inline void stream_row(char* to, const char* from, i64 bytes) {
#if defined(__SSE2__)
  if ((reinterpret_cast<uintptr_t>(to) | bytes) % 16 == 0) {
    for (i64 at = 0; at < bytes; at += 16)
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at), _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
    return;
  }
#endif
  std::memcpy(to, from, bytes);
}

// `table` and `out` are rows of bytes. Trusts: every row is in the table.
inline void take_rows(Tensor table, Tensor rows, Tensor out) {
  constexpr i64 kTaskBytes = 1 << 19, kAheadBytes = 4096, kLine = 64;
  const char* from = data_or_null<char>(table);
  char* to = const_cast<char*>(data_or_null<char>(out));
  const i32* row = int32_data(rows, "rows");
  const i64 count = rows.numel(), bytes = out.numel() / count, each = kTaskBytes / bytes + 1, ahead = kAheadBytes / bytes + 1;
  run_tasks((count + each - 1) / each, [&](i64 task) {
    for (i64 i = task * each; i < std::min(count, (task + 1) * each); ++i) {
      const char* soon = from + row[std::min(i + ahead, count - 1)] * bytes;
      for (i64 at = 0; at < std::min(bytes + kLine - 16, kAheadBytes); at += kLine) __builtin_prefetch(soon + at);
      stream_row(to + i * bytes, from + row[i] * bytes, bytes);
    }
    std::atomic_thread_fence(std::memory_order_seq_cst);
  });
}

}  // namespace fanin
