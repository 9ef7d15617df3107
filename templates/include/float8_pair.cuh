// The bits of two numbers, rounded to float8 with saturation. From sm_89 on it is one instruction.
#pragma once
#include <cuda_fp8.h>

__device__ inline unsigned short to_float8_pair(float low, float high) {
#ifdef __CUDA_ARCH__
  return __nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE, __NV_E4M3);
#else
  const __nv_fp8_e4m3 pair[] = {__nv_fp8_e4m3(low), __nv_fp8_e4m3(high)};
  unsigned short bits;
  memcpy(&bits, pair, sizeof(bits));
  return bits;
#endif
}
