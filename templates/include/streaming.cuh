// For operands that no running kernel writes: they may be read before the previous kernel has ended.
#pragma once
#include "tma.cuh"

// The two halves of await_previous_kernel(), for kernels that choose when the next one may start.
__device__ inline void await_previous_results() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// One thread of each block calls it. The next kernel starts once all blocks have, or have ended.
__device__ inline void release_next_kernel() {
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
}

// Tells L2 whether a line will be wanted again.
struct CachePolicy {
  unsigned long long bits;

  __device__ explicit CachePolicy(bool is_read_once = false) {
    if (is_read_once)
      asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(bits));
    else
      asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(bits));
  }
};

__device__ inline void tma_load_with(CachePolicy policy, SharedAddress target, const TensorMap& map,
                                     Corner box, Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(target),
      "l"(&map), "r"(box.col), "r"(box.row), "r"(int(box.item)), "r"(arrived.address),
      "l"(policy.bits)
      : "memory");
}

__device__ inline void tma_load_to_l2(const TensorMap& map, Corner box) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map),
               "r"(box.col), "r"(box.row), "r"(int(box.item))
               : "memory");
}
