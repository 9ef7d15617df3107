// Warp-wide matrix fragments, on Ampere and everything since.
#pragma once
#include "shared_address.cuh"

// Four blocks of 8 rows by 16 bytes, spread over a warp.
struct Blocks {
  unsigned at[4];
};

// Lane 8 * b + r points at row r of block b. Only 16-bit elements can be transposed.
template <bool TRANSPOSE>
__device__ inline Blocks load_blocks(const void* row) {
  Blocks b;
  if constexpr (TRANSPOSE)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b.at[0]), "=r"(b.at[1]), "=r"(b.at[2]), "=r"(b.at[3])
                 : "r"(shared_address(row)));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b.at[0]), "=r"(b.at[1]), "=r"(b.at[2]), "=r"(b.at[3])
                 : "r"(shared_address(row)));
  return b;
}

// The tensor cores would cut the low bits off instead.
__device__ inline unsigned round_to_tf32(unsigned bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}
