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

// Returns once every other thread of the block waits too, or has finished.
void wait_for_block();

// Returns once these lanes have called it alike or have finished, or else once no other lane of the
// warp can go on. Gives those of them that came, and the caller.
unsigned wait_for_lanes(unsigned lanes);

// The lanes that reach the same line together.
unsigned converged_lanes(unsigned line);

// The target holds garbage until this thread has committed the copy, and waited for it.
void start_copy(void* target, const void* source, size_t bytes, size_t zeros_after);
void commit_copies();
void wait_for_copies(size_t newest_commits_left);

// Ends a launch that a GPU would not have started. Takes what printf does.
[[noreturn]] void refuse(const char* format, ...);

}  // namespace cuda_on_cpu
