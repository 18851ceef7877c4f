// Loads compiled kernels and launches them: on torch's thread pool, or on torch's current CUDA stream.
//
// The CUDA driver is opened at run time, so one binary serves CPU and CUDA builds of torch.
#pragma once

#include <dlfcn.h>

#include <cstring>
#include <memory>
#include <string>

#include "extension/tensors.h"

namespace fanin {

using CpuKernel = void(const Args&, i64 task, i64 tasks);

inline void* open_library(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  STD_TORCH_CHECK(library, "cannot load ", dlerror());
  return library;
}

template <class Function>
Function* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  STD_TORCH_CHECK(symbol, "the library has no symbol ", name);
  return reinterpret_cast<Function*>(symbol);
}

// One GPU's primary context, which is the one torch uses.
class CudaDevice {
 public:
  CudaDevice(const std::string& driver_path, int ordinal, bool has_own_memory)
      : driver_(open_library(driver_path)), ordinal_(ordinal) {
    int device;
    check(find_symbol<int(unsigned)>(driver_, "cuInit")(0), "cuInit");
    check(find_symbol<int(int*, int)>(driver_, "cuDeviceGet")(&device, ordinal), "cuDeviceGet");
    check(find_symbol<int(void**, int)>(driver_, "cuDevicePrimaryCtxRetain")(&context_, device), "cuDevicePrimaryCtxRetain");
    // A direct reference would stop this library from loading beside CPU torch.
    if (has_own_memory)
      current_stream_ = find_symbol<int32_t(int32_t, void**)>(open_library("libtorch_cuda.so"),
                                                              "aoti_torch_get_current_cuda_stream");
  }

  void* load(const void* image) const {
    const Current current(*this);
    void *module, *function;
    check(find_symbol<int(void**, const void*)>(driver_, "cuModuleLoadData")(&module, image), "cuModuleLoadData");
    check(find_symbol<int(void**, void*, const char*)>(driver_, "cuModuleGetFunction")(&function, module, "fanin_kernel"),
          "cuModuleGetFunction");
    return function;
  }

  void launch(void* function, Args& args, unsigned blocks_x, unsigned blocks_y, unsigned threads) const {
    void* stream = nullptr;
    if (current_stream_) STD_TORCH_CHECK(current_stream_(ordinal_, &stream) == 0, "torch has no current CUDA stream");
    const Current current(*this);
    void* parameters[] = {&args};
    check(launch_(function, blocks_x, blocks_y, 1, threads, 1, 1, 0, stream, parameters, nullptr), "cuLaunchKernel");
  }

 private:
  // Pushed and popped, so that the caller's current device is left as it was.
  struct Current {
    const CudaDevice& device;
    explicit Current(const CudaDevice& device) : device(device) { device.check(device.push_(device.context_), "cuCtxPushCurrent"); }
    ~Current() { void* popped; device.pop_(&popped); }
  };

  void check(int status, const char* call) const {
    if (status == 0) return;
    const char* text = nullptr;
    find_symbol<int(int, const char**)>(driver_, "cuGetErrorString")(status, &text);
    STD_TORCH_CHECK(false, "CUDA error ", status, " in ", call, ": ", text ? text : "unknown");
  }

  using LaunchKernel = int(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**);

  void* driver_;
  int ordinal_;
  void* context_ = nullptr;
  int32_t (*current_stream_)(int32_t, void**) = nullptr;
  int (*push_)(void*) = find_symbol<int(void*)>(driver_, "cuCtxPushCurrent_v2");
  int (*pop_)(void**) = find_symbol<int(void**)>(driver_, "cuCtxPopCurrent_v2");
  LaunchKernel* launch_ = find_symbol<LaunchKernel>(driver_, "cuLaunchKernel");
};

// Devices and kernels live as long as the process.
inline int64_t open_cuda_device(std::string driver_path, int64_t ordinal, bool has_own_memory) {
  return reinterpret_cast<int64_t>(new CudaDevice(driver_path, ordinal, has_own_memory));
}

inline int64_t load_cuda_kernel(int64_t device, Tensor image) {
  return reinterpret_cast<int64_t>(reinterpret_cast<CudaDevice*>(device)->load(image.data_ptr()));
}

// Mirrored in toolchain/extension.py.
struct Launch {
  void* kernel;
  const CudaDevice* gpu;  // null on the CPU
  i64 blocks_x, blocks_y, threads;  // on the CPU, blocks_x counts the tasks
  Args args;
};

inline void launch(Launch& job) {
  if (!job.gpu)
    return run_tasks(job.blocks_x, [&](i64 task) { reinterpret_cast<CpuKernel*>(job.kernel)(job.args, task, job.blocks_x); });
  STD_TORCH_CHECK(job.blocks_x <= 0x7fffffff && job.blocks_y <= 65535, "the launch needs more blocks than CUDA allows");
  job.gpu->launch(job.kernel, job.args, job.blocks_x, job.blocks_y, job.threads);
}

// Where a kernel finds a tensor of which only the present strip's rows exist.
struct ScratchUse {
  i64 launch, slot, row_bytes, bytes_before;  // the last is of a row of the earlier such tensors
};

// Runs CPU kernels in turn on each strip of rows, so that what one writes is in the cache when the next reads it.
// Each kernel must give task t of n the rows from rows * t / n up to rows * (t + 1) / n, and touch no others.
inline void launch_in_strips(const std::vector<Launch>& jobs, const std::vector<ScratchUse>& uses, i64 rows, i64 strips) {
  const i64 most_rows = (rows / strips + 64) / 64 * 64;  // so that every tensor starts on a cache line
  const i64 bytes = uses.empty() ? 0 : most_rows * (uses.back().bytes_before + uses.back().row_bytes);
  std::atomic<i64> next{0};
  run_tasks(std::min<i64>(strips, torch::stable::get_num_threads()), [&](i64) {
    std::vector<Launch> own = jobs;
    const std::unique_ptr<char[]> scratch(new char[bytes + 64]);
    const u64 start = (reinterpret_cast<u64>(scratch.get()) + 63) / 64 * 64;
    for (i64 strip; (strip = next++) < strips;) {
      for (const ScratchUse& use : uses)
        own[use.launch].args.tensor[use.slot] =
            reinterpret_cast<void*>(start + most_rows * use.bytes_before - rows * strip / strips * use.row_bytes);
      for (Launch& job : own) reinterpret_cast<CpuKernel*>(job.kernel)(job.args, strip, strips);
    }
  });
}

// Returns null, or what went wrong.
template <class Work>
const char* error_of(const Work& work) {
  static thread_local std::string error;
  try {
    return work(), nullptr;
  } catch (const std::exception& thrown) {
    return (error = thrown.what()).c_str();
  }
}

template <class T>
std::vector<T> unpacked(const char* packed, i64 count) {
  std::vector<T> all(count);
  std::memcpy(all.data(), packed, count * sizeof(T));
  return all;
}

}  // namespace fanin

// Plain functions, because the dispatcher takes longer to box a list of tensors than a small kernel takes to run.
extern "C" const char* fanin_launch(const char* packed) {
  fanin::Launch job;
  std::memcpy(&job, packed, sizeof(job));
  return fanin::error_of([&] { fanin::launch(job); });
}

extern "C" const char* fanin_launch_in_strips(const char* jobs, int num_jobs, const char* uses, int num_uses, int rows, int strips) {
  using namespace fanin;
  return error_of([&] { launch_in_strips(unpacked<Launch>(jobs, num_jobs), unpacked<ScratchUse>(uses, num_uses), rows, strips); });
}
