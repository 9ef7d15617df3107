// What a compiled kernel and the block scheduler know of each other.
#pragma once
#include <stddef.h>

struct uint3 {
  unsigned x, y, z;
};

extern "C" uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace cuda_on_cpu {

constexpr size_t MAX_PARAMETERS = 64, PARAMETER_SLOT = 256;

struct Entry {
  void (*invoke)(const char* arguments);  // One argument in each slot.
  size_t count, sizes[MAX_PARAMETERS];
};

extern char* dynamic_shared;

// Each returns once every other thread of the block, or of the warp, waits too or has finished.
void wait_for_block();
void wait_for_warp();

// Ends a launch that a GPU would not have started. Takes what printf does.
[[noreturn]] void refuse(const char* format, ...);

}  // namespace cuda_on_cpu
