// For operands that no running kernel writes: they may be read before the previous kernel has ended.
#pragma once
#include "tma.cuh"

// The two halves of await_previous_kernel(), for kernels that choose when the next one may start.
__device__ inline void await_previous_results() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// One thread of each block calls it. The next kernel starts once all blocks have, or have ended.
__device__ inline void release_next_kernel() {
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
}

// L2 evicts these lines first. Only for a box that no other block reads: with any cache hint,
// neighbouring SMs no longer share a read, which makes large products up to half slower.
__device__ inline void tma_load_once(SharedAddress target, const TensorMap& map, Corner box,
                                     Barrier arrived) {
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(target),
      "l"(&map), "r"(box.col), "r"(box.row), "r"(int(box.item)), "r"(arrived.address), "l"(policy)
      : "memory");
}

__device__ inline void tma_load_to_l2(const TensorMap& map, Corner box) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map),
               "r"(box.col), "r"(box.row), "r"(int(box.item))
               : "memory");
}
