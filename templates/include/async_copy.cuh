// Copies from global to shared memory that bypass the registers. Before Ampere they are plain ones.
#pragma once
#include "pack.cuh"

// Copies 4, 8 or 16 bytes, or writes that many zeros without reading the source.
template <int COUNT, typename T>
__device__ inline void copy_async(T* target, const T* source, bool wanted) {
#if __CUDA_ARCH__ >= 800
  constexpr int BYTES = COUNT * sizeof(T);
  const unsigned address = __cvta_generic_to_shared(target), given = wanted ? BYTES : 0;
  if constexpr (BYTES == 16)
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(address),
                 "l"(source), "r"(given));
  else
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(address),
                 "l"(source), "n"(BYTES), "r"(given));
#else
  store_pack(target, wanted ? load_pack<COUNT>(source) : Pack<T, COUNT>{});
#endif
}

__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;");
#endif
}

// Waits until at most PENDING of this thread's committed groups are still in flight.
template <int PENDING>
__device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}
