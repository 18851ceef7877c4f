// Enough of CUDA C++ for g++ to compile Fanin's kernels unchanged. driver.cpp runs them.
#pragma once

#define __device__
#define __global__
#define __grid_constant__
#define __shared__ static  // blocks run one after another
#define __forceinline__ inline
#define __launch_bounds__(...)

struct Dim3 { unsigned x, y, z; };
struct Site { const char* file; int line; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

extern "C" {
Dim3 emulator_thread();
Dim3 emulator_block();
Dim3 emulator_grid();
unsigned long long emulator_shuffle(unsigned mask, unsigned long long value, int source_lane, Site site);
unsigned emulator_ballot(unsigned mask, bool holds, Site site);
void emulator_barrier();
void emulator_require_aligned(const void* address, unsigned long bytes);

#define DECLARE_MATH(name) float name##f(float) noexcept; double name(double) noexcept;
DECLARE_MATH(fabs) DECLARE_MATH(exp) DECLARE_MATH(tanh) DECLARE_MATH(log) DECLARE_MATH(log1p) DECLARE_MATH(expm1)
DECLARE_MATH(erf) DECLARE_MATH(sin) DECLARE_MATH(cos) DECLARE_MATH(floor) DECLARE_MATH(sqrt)
float powf(float, float) noexcept;
float fmodf(float, float) noexcept;
double fmod(double, double) noexcept;
double pow(double, double) noexcept;
float fmaf(float, float, float) noexcept;
double fma(double, double, double) noexcept;
void* memcpy(void*, const void*, unsigned long) noexcept;
}

#define threadIdx emulator_thread()
#define blockIdx emulator_block()
#define gridDim emulator_grid()

inline void __syncthreads() { emulator_barrier(); }

template <class T>
T shuffle_at(Site site, unsigned mask, T value, int source, int width = 32) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof(T));
  bits = emulator_shuffle(mask, bits, threadIdx.x % 32 / width * width + source % width, site);
  memcpy(&value, &bits, sizeof(T));
  return value;
}

// Macros, so that the line is the kernel's.
#define __shfl_sync(...) shuffle_at({__FILE__, __LINE__}, __VA_ARGS__)
#define __shfl_xor_sync(mask, value, lanes) __shfl_sync(mask, value, threadIdx.x % 32 ^ (lanes))
#define __any_sync(mask, holds) (emulator_ballot(mask, holds, {__FILE__, __LINE__}) != 0)
#define __all_sync(mask, holds) (!__any_sync(mask, !(holds)))

template <class T>
T __ldg(const T* address) {
  emulator_require_aligned(address, sizeof(T));
  return *address;
}

template <class T>
T __ldcs(const T* address) { return __ldg(address); }

template <class T>
void __stcs(T* address, T value) {
  emulator_require_aligned(address, sizeof(T));
  *address = value;
}

template <class T>
void __stwb(T* address, T value) { __stcs(address, value); }

inline int __ffsll(long long x) { return __builtin_ffsll(x); }

// What cuda/ptx.cuh says in PTX.
inline float ptx_half_to_float(unsigned short half) { return __builtin_bit_cast(_Float16, half); }
inline unsigned short ptx_float_to_half(float x) { return __builtin_bit_cast(unsigned short, static_cast<_Float16>(x)); }
