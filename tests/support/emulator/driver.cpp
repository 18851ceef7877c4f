// A stand-in for libcuda that runs each thread of a block as a fiber, in shuffled order.
//
// Kernels are compiled with the sanitizer's call-outs, so every access is seen here. A launch fails on:
// an access outside its tensors, a misaligned vector access, two threads touching a byte that one of them
// writes, a shuffle from a lane outside its mask, and threads that wait for each other for ever. A shuffle or
// a vote waits for every lane of its mask at the same line of source, so one that has left or is elsewhere fails it.
#include <dlfcn.h>
#include <link.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "common/args.h"

namespace {

constexpr int kMaxThreads = 1024, kStackBytes = 1 << 17, kLaunchFailed = 719, kInvalidValue = 1, kNoContext = 201;

struct Dim3 { unsigned x, y, z; };
struct Site { const char* file; int line; };
enum Status { kRunnable, kShuffling, kAtBarrier, kDone };

constexpr int kVotes = -1;

struct Fiber {
  ucontext_t context;
  Status status;
  unsigned mask;
  int source;  // the lane that it reads, or kVotes
  Site site;
  uint64_t sent, received;
};

struct Range {
  uintptr_t begin, end;
  bool holds(uintptr_t address, size_t bytes) const { return address >= begin && address + bytes <= end; }
};

struct Allocation {
  Range range;
  std::vector<uint32_t> toucher;  // per byte: the thread's number, with kWrote, or kManyReaders
};
constexpr uint32_t kWrote = 1u << 31, kManyReaders = kWrote - 1;

struct Module {
  void (*kernel)(fanin::Args);
  Range image;  // its constants and shared memory
};

Fiber fibers[kMaxThreads];
alignas(64) char stacks[kMaxThreads][kStackBytes];
ucontext_t scheduler;
std::vector<Allocation> allocations;
const Module* module;
const fanin::Args* arguments;
Dim3 grid, block;
unsigned threads, running;
std::string fault;
std::mt19937 order_source;
thread_local int contexts_pushed;

void yield(Status status) {
  fibers[running].status = status;
  swapcontext(&fibers[running].context, &scheduler);
}

void fail(const std::string& what) {
  fault = what + " in thread " + std::to_string(running) + " of block " + std::to_string(block.x);
  yield(kDone);
}

void access(uintptr_t address, size_t bytes, bool writes) {
  const Range stack{uintptr_t(stacks[running]), uintptr_t(stacks[running]) + kStackBytes};
  if (stack.holds(address, bytes) || module->image.holds(address, bytes)) return;
  const uint32_t me = (block.y * grid.x + block.x) * threads + running + 1;
  for (Allocation& allocation : allocations) {
    if (!allocation.range.holds(address, bytes)) continue;
    for (size_t i = 0; i < bytes; ++i) {
      uint32_t& toucher = allocation.toucher[address - allocation.range.begin + i];
      const bool mine = toucher == 0 || (toucher & ~kWrote) == me;
      if (!mine && (writes || (toucher & kWrote))) return fail("a data race");
      toucher = mine ? toucher | me | (writes ? kWrote : 0) : kManyReaders;
    }
    return;
  }
  fail(writes ? "a write out of bounds" : "a read out of bounds");
}

void run_fiber() {
  module->kernel(*arguments);
  yield(kDone);
}

uint64_t exchange(unsigned mask, uint64_t value, int source, Site site) {
  if (!(mask >> running % 32 & 1) || (source != kVotes && !(mask >> source & 1))) fail("a shuffle outside its mask");
  Fiber& fiber = fibers[running];
  fiber.mask = mask, fiber.source = source, fiber.site = site, fiber.sent = value;
  yield(kShuffling);
  return fiber.received;
}

bool meets(const Fiber& waiting, const Fiber& other) {
  return other.status == kShuffling && other.mask == waiting.mask && other.site.line == waiting.site.line &&
         std::strcmp(other.site.file, waiting.site.file) == 0;
}

// Wakes every group whose lanes have all arrived. Returns whether any did.
bool complete_shuffles() {
  bool woke = false;
  for (unsigned thread = 0; thread < threads; ++thread) {
    if (fibers[thread].status != kShuffling) continue;
    Fiber* warp = fibers + thread / 32 * 32;
    const unsigned mask = fibers[thread].mask;
    bool all_here = true;
    unsigned ballot = 0;
    for (int lane = 0; all_here && lane < 32; ++lane)
      if (mask >> lane & 1) all_here = meets(fibers[thread], warp[lane]), ballot |= unsigned(warp[lane].sent != 0) << lane;
    for (int lane = 0; all_here && lane < 32; ++lane) {
      if (!(mask >> lane & 1)) continue;
      warp[lane].received = warp[lane].source == kVotes ? ballot : warp[warp[lane].source].sent;
      warp[lane].status = kRunnable;
    }
    woke |= all_here;
  }
  return woke;
}

std::string deadlock() {
  const std::string what = "a deadlock in block " + std::to_string(block.x);
  const Fiber* stuck = std::find_if(fibers, fibers + threads, [](const Fiber& f) { return f.status == kShuffling; });
  if (stuck == fibers + threads) return what;
  return what + ": some lane never reaches " + stuck->site.file + ":" + std::to_string(stuck->site.line);
}

void run_block() {
  std::vector<unsigned> order(threads);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), order_source);
  for (unsigned thread : order) {
    Fiber& fiber = fibers[thread];
    getcontext(&fiber.context);
    fiber.context.uc_stack = {stacks[thread], 0, kStackBytes};
    makecontext(&fiber.context, run_fiber, 0);
    fiber.status = kRunnable;
  }
  const auto count = [](Status status) {
    return unsigned(std::count_if(fibers, fibers + threads, [&](const Fiber& f) { return f.status == status; }));
  };
  while (fault.empty() && count(kDone) < threads) {
    for (unsigned thread : order)
      if (fibers[thread].status == kRunnable && fault.empty()) swapcontext(&scheduler, &fibers[running = thread].context);
    if (!fault.empty() || complete_shuffles() || count(kDone) == threads) continue;
    if (count(kAtBarrier) < threads) fault = deadlock();
    for (unsigned thread : order) fibers[thread].status = kRunnable;
  }
}

Range image_of(void* symbol) {
  Range found{uintptr_t(symbol), 0};
  dl_iterate_phdr([](dl_phdr_info* library, size_t, void* data) {
    Range whole{library->dlpi_addr, 0}, &wanted = *static_cast<Range*>(data);
    for (int i = 0; i < library->dlpi_phnum; ++i)
      whole.end = std::max<uintptr_t>(whole.end, library->dlpi_addr + library->dlpi_phdr[i].p_vaddr + library->dlpi_phdr[i].p_memsz);
    if (!whole.holds(wanted.begin, 1)) return 0;
    wanted = whole;
    return 1;
  }, &found);
  return found;
}

}  // namespace

extern "C" {

// Called by the kernels.
Dim3 emulator_thread() { return {running, 0, 0}; }
Dim3 emulator_block() { return block; }
Dim3 emulator_grid() { return grid; }
void emulator_barrier() { yield(kAtBarrier); }

void emulator_require_aligned(const void* address, unsigned long bytes) {
  if (uintptr_t(address) % bytes) fail("a misaligned access");
}

uint64_t emulator_shuffle(unsigned mask, uint64_t value, int source, Site site) { return exchange(mask, value, source, site); }
unsigned emulator_ballot(unsigned mask, bool holds, Site site) { return exchange(mask, holds, kVotes, site); }

#define CALL_OUTS(n)                                                      \
  void __asan_load##n##_noabort(uintptr_t at) { access(at, n, false); }   \
  void __asan_store##n##_noabort(uintptr_t at) { access(at, n, true); }
CALL_OUTS(1) CALL_OUTS(2) CALL_OUTS(4) CALL_OUTS(8) CALL_OUTS(16)
void __asan_loadN_noabort(uintptr_t at, size_t bytes) { access(at, bytes, false); }
void __asan_storeN_noabort(uintptr_t at, size_t bytes) { access(at, bytes, true); }
void __asan_handle_no_return() {}

// Called by the tests: memory that the next launch may touch.
void emulator_allow(uintptr_t address, size_t bytes) {
  allocations.push_back({{address, address + bytes}, std::vector<uint32_t>(bytes)});
}

// Called by the extension, as it would call libcuda.
int cuInit(unsigned) { return 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &scheduler, 0; }
int cuCtxPushCurrent_v2(void* context) { return context == &scheduler ? ++contexts_pushed, 0 : kNoContext; }
int cuCtxPopCurrent_v2(void**) { return --contexts_pushed, 0; }
int cuGetErrorString(int, const char** text) { return *text = fault.c_str(), 0; }

// Here an image is the path of a shared library.
int cuModuleLoadData(void** library, const void* image) {
  if (contexts_pushed != 1) return kNoContext;
  *library = dlopen(static_cast<const char*>(image), RTLD_NOW | RTLD_LOCAL);
  return *library ? 0 : (fault = dlerror(), kInvalidValue);
}

int cuModuleGetFunction(Module** function, void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (!symbol) return kInvalidValue;
  *function = new Module{reinterpret_cast<void (*)(fanin::Args)>(symbol), image_of(symbol)};
  return 0;
}

int cuLaunchKernel(const Module* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned, void*, void** parameters, void**) {
  fault.clear();
  if (contexts_pushed != 1) fault = "no current context";
  if (!grid_x || !grid_y || grid_z != 1 || !block_x || block_x > kMaxThreads || block_x % 32 || block_y * block_z != 1)
    fault = "an invalid launch shape";
  module = function, arguments = static_cast<const fanin::Args*>(parameters[0]);
  grid = {grid_x, grid_y, 1}, threads = block_x;
  order_source.seed(grid_x);
  for (unsigned y = grid_y; y-- > 0;)
    for (unsigned x = grid_x; x-- > 0 && fault.empty();) block = {x, y, 0}, run_block();
  allocations.clear();
  return fault.empty() ? 0 : kLaunchFailed;
}

}  // extern "C"
