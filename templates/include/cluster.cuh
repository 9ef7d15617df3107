// Moving data among the blocks of a cluster.
#pragma once
#include "pack.cuh"
#include "tma.cuh"

// The same place in the shared memory of another block of the cluster.
__device__ inline SharedAddress in_block(SharedAddress address, unsigned rank) {
  SharedAddress twin;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(address), "r"(rank));
  return twin;
}

// Writes 16 bytes to another block, and counts them on that block's barrier.
template <typename T>
__device__ inline void store_to_block(SharedAddress target, Pack<T, 4> pack, SharedAddress barrier) {
  unsigned words[4];
  memcpy(words, &pack, sizeof(words));
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
      " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(target),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(barrier)
      : "memory");
}

// One read of global memory lands in each block that has a bit in `ranks`, and signals its barrier.
__device__ inline void tma_multicast(SharedAddress target, const TensorMap& map, Corner box,
                                     Barrier arrived, unsigned short ranks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(target),
      "l"(&map), "r"(box.col), "r"(box.row), "r"(int(box.item)), "r"(arrived.address), "h"(ranks)
      : "memory");
}
