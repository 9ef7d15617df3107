// The largest magnitude among each LANES neighbouring lanes. The whole warp must call it.
#pragma once

template <int LANES>
__device__ inline float max_of_lanes(float magnitude) {
#if __CUDA_ARCH__ >= 800
  // Magnitudes are in the same order as their bits.
  if constexpr (LANES == 32)
    magnitude = __uint_as_float(__reduce_max_sync(~0u, __float_as_uint(magnitude)));
  else
#endif
#pragma unroll
    for (int apart = 1; apart < LANES; apart *= 2)
      magnitude = fmaxf(magnitude, __shfl_xor_sync(~0u, magnitude, apart));
  return magnitude;
}
