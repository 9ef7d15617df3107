// Warpgroup matrix multiplication on 16-bit operands.
//
// Operands lie in shared memory as slabs of 64 x 64 elements. A slab's rows are 128 bytes long, and
// the 16-byte chunks of each row are XOR-ed with the row number: TMA's 128-byte swizzle.
#pragma once
#include "barriers.cuh"

constexpr int WARPGROUP = 128;
constexpr int SLAB = 64;
constexpr int SLAB_ROW_BYTES = 128;
constexpr int SLAB_BYTES = SLAB * SLAB_ROW_BYTES;
constexpr int SWIZZLE_PERIOD = 8 * SLAB_ROW_BYTES;  // Slabs must be aligned to this.
constexpr int WGMMA_K = 16;

// Names the terms [16 * step, 16 * step + 16) of consecutive slabs. A slab's rows run along K if it
// is K-major, and along M or N if it is not.
template <bool K_MAJOR>
__device__ inline unsigned long long slab_descriptor(SharedAddress slabs, int step) {
  constexpr unsigned long long LEADING = K_MAJOR ? 1 : SLAB_BYTES >> 4;
  constexpr unsigned long long STRIDE = SWIZZLE_PERIOD >> 4, SWIZZLE_128 = 1;
  constexpr int STEP_BYTES = WGMMA_K * (K_MAJOR ? 2 : SLAB_ROW_BYTES);
  const unsigned start = ((slabs & 0x3FFFF) >> 4) + step * (STEP_BYTES >> 4);
  return start | LEADING << 16 | STRIDE << 32 | SWIZZLE_128 << 62;
}

__device__ inline void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING>
__device__ inline void wgmma_await() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// wgmma writes its registers in the background; this stops the compiler from reading them early.
template <int COUNT>
__device__ inline void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int REGISTERS>
__device__ inline void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
__device__ inline void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

__device__ inline SharedAddress slab_element(SharedAddress slab, int row, int col) {
  return slab + row * SLAB_ROW_BYTES + ((col / 8) ^ (row % 8)) * 16 + col % 8 * 2;
}

// Writes columns [16 * step, 16 * step + 16) of a slab from a warpgroup's accumulator layout, in
// which each warp holds 16 rows. Each word is a pair of neighbouring elements.
__device__ inline void store_to_slab(SharedAddress slab, int step, const unsigned (&pairs)[4]) {
  const int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
  const SharedAddress target = slab_element(slab, warp * 16 + lane % 16, step * 16 + lane / 16 * 8);
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(target),
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}

__device__ inline unsigned short load_from_slab(SharedAddress slab, int row, int col) {
  unsigned short bits;
  asm volatile("ld.shared.b16 %0, [%1];" : "=h"(bits) : "r"(slab_element(slab, row, col)));
  return bits;
}
