// The only inline PTX outside cuda/fragments.cuh. The emulator supplies these two itself.
#pragma once

#ifdef __CUDA_ARCH__

__device__ __forceinline__ float ptx_half_to_float(unsigned short half) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
  return x;
}

__device__ __forceinline__ unsigned short ptx_float_to_half(float x) {
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
}

#endif
