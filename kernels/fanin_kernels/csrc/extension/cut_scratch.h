// Working arrays that are read in no order, where missing the TLB would cost as much as missing the cache.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <new>

#include "common/args.h"

namespace fanin::partition {

constexpr int kPrefetchAhead = 16;  // iterations, which is enough to hide a read from memory
constexpr uintptr_t kHugePage = 1 << 21;

// Only advice, so a refusal is ignored.
inline void prefer_huge_pages(void* data, size_t bytes) {
#ifdef MADV_HUGEPAGE
  const uintptr_t begin = (uintptr_t(data) + kHugePage - 1) & -kHugePage, end = (uintptr_t(data) + bytes) & -kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Starts as zero bytes. Trusts: T needs no constructor or destructor.
template <class T>
class Scratch {
 public:
  explicit Scratch(size_t count) {
    const size_t needed = count * sizeof(T) + 1;
    const bool huge = needed >= kHugePage / 4;
    bytes_ = huge ? needed + 2 * kHugePage : needed;  // room for both ends to lie in whole huge pages
    mapped_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped_ == MAP_FAILED) throw std::bad_alloc();
    prefer_huge_pages(mapped_, bytes_);
    data_ = reinterpret_cast<T*>(huge ? (uintptr_t(mapped_) + kHugePage - 1) & -kHugePage : uintptr_t(mapped_));
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { munmap(mapped_, bytes_); }

  T& operator[](size_t at) const { return data_[at]; }

 private:
  size_t bytes_;
  void* mapped_;
  T* data_;
};

class Flags {
 public:
  explicit Flags(size_t count) : words_(count / 64 + 1) {}

  bool operator[](size_t at) const { return words_[at / 64] >> at % 64 & 1; }
  void set(size_t at) { words_[at / 64] |= u64{1} << at % 64; }
  void clear(size_t at) { words_[at / 64] &= ~(u64{1} << at % 64); }

 private:
  Scratch<u64> words_;
};

}  // namespace fanin::partition
