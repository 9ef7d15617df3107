// The Tensor Memory Accelerator: one thread asks for a box of a matrix, and the hardware copies it.
// Loads fill what lies outside the matrix with zeros, and stores leave it out.
#pragma once
#include "barriers.cuh"
#include "tiles.cuh"

// The driver's CUtensorMap for a stack of matrices, which kernels only pass along.
struct alignas(128) TensorMap {
  unsigned long long opaque[16];
};

__device__ inline void tma_prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// With several BLOCKS, one read of global memory lands in each block of the cluster, and signals
// each one's barrier.
template <int BLOCKS>
__device__ inline void tma_load(SharedAddress target, const TensorMap& map, Corner box,
                                Barrier arrived) {
  constexpr unsigned short ALL_BLOCKS = (1 << BLOCKS) - 1;
  if constexpr (BLOCKS == 1)
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(target),
        "l"(&map), "r"(box.col), "r"(box.row), "r"(int(box.item)), "r"(arrived.address)
        : "memory");
  else
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(target),
        "l"(&map), "r"(box.col), "r"(box.row), "r"(int(box.item)), "r"(arrived.address),
        "h"(ALL_BLOCKS)
        : "memory");
}

// Every thread that wrote shared memory calls this before TMA or wgmma may read it.
__device__ inline void publish_shared_writes() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void tma_store(const TensorMap& map, Corner box, SharedAddress source) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(box.col), "r"(box.row), "r"(int(box.item)), "r"(source)
      : "memory");
}

// Waits until at most PENDING of this thread's stores are still reading shared memory.
template <int PENDING>
__device__ inline void tma_await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}
