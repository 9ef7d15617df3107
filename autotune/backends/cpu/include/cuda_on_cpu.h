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
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static  // AddressSanitizer does not watch thread-local variables.
#else
#define __shared__ thread_local
#endif

#define __noinline__  // After the standard headers, which use this name in attributes.

#include "intrinsics.h"
#include "vector_types.h"

namespace cuda_on_cpu {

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
