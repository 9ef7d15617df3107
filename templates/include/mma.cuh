// Asynchronous copies and warp-wide matrix fragments, on Ampere and everything since.
#pragma once
#include "shared_address.cuh"

// Copies 16 bytes past the registers, or writes 16 zeros without reading the source.
__device__ inline void copy_async(void* target, const void* source, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
               "l"(source), "r"(wanted ? 16 : 0));
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most PENDING of this thread's committed groups are still in flight.
template <int PENDING>
__device__ inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Four 8 x 8 blocks of 16-bit elements, spread over a warp.
struct Fragment {
  unsigned blocks[4];
};

// Lane 8 * b + r points at row r of block b.
template <bool TRANSPOSE>
__device__ inline Fragment load_fragment(const void* row) {
  Fragment f;
  if constexpr (TRANSPOSE)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.blocks[0]), "=r"(f.blocks[1]), "=r"(f.blocks[2]), "=r"(f.blocks[3])
                 : "r"(shared_address(row)));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.blocks[0]), "=r"(f.blocks[1]), "=r"(f.blocks[2]), "=r"(f.blocks[3])
                 : "r"(shared_address(row)));
  return f;
}
