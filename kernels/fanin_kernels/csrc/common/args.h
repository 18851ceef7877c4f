// What the extension hands to every kernel, on both devices. No standard headers: NVRTC has none.
#pragma once

namespace fanin {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// Mirrored in fanin_kernels/limits.py.
constexpr int kMaxTensors = 40;
constexpr int kMaxSizes = 80;
constexpr int kMaxScalars = 32;

struct Args {
  void* tensor[kMaxTensors];  // null for an empty tensor
  i64 size[kMaxSizes];
  double scalar[kMaxScalars];
};

// A run of one row's edges. Items of cut rows come first, so an item's index is also its partial's slot.
struct alignas(16) Item {
  i32 row, begin, end;
  i32 cut;  // index of the row's Cut, or -1 if the item is the whole row
};

// A row too long for one item.
struct alignas(16) Cut {
  i32 row, first_slot, slots, degree;
};

}  // namespace fanin
