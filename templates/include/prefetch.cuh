// Asks for a sector of global memory to be brought into L2, without waiting for it.
#pragma once

__device__ inline void prefetch(const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}
