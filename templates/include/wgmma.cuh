// Warpgroup matrix multiplication.
//
// Operands lie in shared memory in rows of 128 bytes, and the 16-byte chunks of each row are XOR-ed
// with the row's number: TMA's 128-byte swizzle. A slab is 64 such rows.
#pragma once
#include "barriers.cuh"

constexpr int WARPGROUP = 128;
constexpr int BAND = 64;  // One instruction computes a 64-row slice of a tile.
constexpr int ROW_BYTES = 128, SLAB_BYTES = BAND * ROW_BYTES;
constexpr int SWIZZLE_PERIOD = 8 * ROW_BYTES;  // Operands must be aligned to this.
constexpr int STEPS = 4;  // An instruction takes a quarter of the k that a row can hold.

// Describes one k-step of an operand. Its rows run along K if it is K-major, and along M or N if
// it is not, which only 16-bit elements may be.
template <bool K_MAJOR>
__device__ inline unsigned long long descriptor(SharedAddress operand, int step) {
  constexpr unsigned long long LEADING = K_MAJOR ? 1 : SLAB_BYTES >> 4;
  constexpr unsigned long long STRIDE = SWIZZLE_PERIOD >> 4, SWIZZLE_128 = 1;
  constexpr int STEP_BYTES = (K_MAJOR ? ROW_BYTES : SLAB_BYTES) / STEPS;
  const unsigned start = ((operand & 0x3FFFF) >> 4) + step * (STEP_BYTES >> 4);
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
__device__ inline void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
__device__ inline void pin(unsigned& sum) { asm volatile("" : "+r"(sum)::"memory"); }

template <typename T, int COUNT>
__device__ inline void pin(T (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) pin(sums[i]);
}

template <int REGISTERS>
__device__ inline void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
__device__ inline void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

__device__ inline SharedAddress swizzled(SharedAddress rows, unsigned row, unsigned byte) {
  return rows + row * ROW_BYTES + (byte ^ row % 8 * 16);
}

// Writes 16-bit columns [16 * step, 16 * step + 16) of a slab from a warpgroup's accumulator layout,
// in which each warp holds 16 rows. Each word is a pair of neighbouring elements.
__device__ inline void store_to_slab(SharedAddress slab, int step, const unsigned (&pairs)[4]) {
  const unsigned warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
  const SharedAddress target = swizzled(slab, warp * 16 + lane % 16, step * 32 + lane / 16 * 16);
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(target),
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}
