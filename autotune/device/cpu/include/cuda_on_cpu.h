// CUDA's keywords and built-ins for a host compiler. Every source is compiled after this header.
#pragma once
#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <utility>

#include "scheduler.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __maxnreg__(registers)
#define __align__(bytes) __attribute__((aligned(bytes)))
// rewrite.py looks for these three in the preprocessed text.
#define __launch_bounds__ cuda_on_cpu_launch_bounds
#define __cluster_dims__ cuda_on_cpu_cluster_dims
#ifdef __SANITIZE_ADDRESS__
#define __shared__ __shared__ static  // AddressSanitizer does not watch thread-local variables.
#elif defined(__clang__)  // It would take what is never written for zeros.
#define __shared__ __shared__ thread_local __attribute__((used))
#else
#define __shared__ __shared__ thread_local
#endif
#define CUDA_ON_CPU_EXPORT extern "C" __attribute__((visibility("default"))) const auto

#define __noinline__  // After the standard headers, which use this name in attributes.

#include "intrinsics.h"
#include "vector_types.h"

namespace cuda_on_cpu {

inline void launch_bounds(unsigned most, unsigned /*resident*/ = 0, unsigned /*cluster*/ = 0) {
  const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
  if (most && threads > most)
    refuse("a block of %u threads exceeds the kernel's __launch_bounds__ of %u", threads, most);
}

inline void cluster_dims(unsigned x = 1, unsigned y = 1, unsigned z = 1) {
  constexpr unsigned PORTABLE_CLUSTER = 8;
  if (x * y * z > PORTABLE_CLUSTER)
    refuse("a cluster of %u blocks exceeds the limit of %u", x * y * z, PORTABLE_CLUSTER);
  if (gridDim.x % x || gridDim.y % y || gridDim.z % z)
    refuse("the grid (%u, %u, %u) is no multiple of the kernel's __cluster_dims__ (%u, %u, %u)",
           gridDim.x, gridDim.y, gridDim.z, x, y, z);
}

// A variable that the host fills.
struct Variable {
  volatile void* address;
  size_t bytes;
};

template <typename T>
T argument(const char* arguments, size_t slot) {
  T value;
  memcpy(&value, arguments + slot * PARAMETER_SLOT, sizeof(T));
  return value;
}

template <auto KERNEL, typename... Parameters, size_t... SLOTS>
constexpr Entry entry(void (*)(Parameters...), std::index_sequence<SLOTS...>) {
  static_assert(((sizeof(Parameters) <= PARAMETER_SLOT) && ...), "a parameter is too large");
  return {[](const char* arguments) { KERNEL(argument<Parameters>(arguments, SLOTS)...); },
          sizeof...(Parameters),
          {sizeof(Parameters)...}};
}

template <typename... Parameters>
std::index_sequence_for<Parameters...> slots(void (*)(Parameters...));

template <auto KERNEL>
constexpr Entry entry() {
  return entry<KERNEL>(KERNEL, decltype(slots(KERNEL)){});
}

}  // namespace cuda_on_cpu
