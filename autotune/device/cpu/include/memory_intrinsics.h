// Cache hints, fences and atomics. One thread runs at a time, so plain accesses serve for all.
#pragma once
#include "vector_types.h"

inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}

#define CUDA_ON_CPU_LOAD(name) \
  template <typename T>        \
  T name(const T* source) { return *source; }
CUDA_ON_CPU_LOAD(__ldg)
CUDA_ON_CPU_LOAD(__ldca)
CUDA_ON_CPU_LOAD(__ldcg)
CUDA_ON_CPU_LOAD(__ldcs)
CUDA_ON_CPU_LOAD(__ldlu)
CUDA_ON_CPU_LOAD(__ldcv)
#undef CUDA_ON_CPU_LOAD

#define CUDA_ON_CPU_STORE(name) \
  template <typename T>         \
  void name(T* target, std::common_type_t<T> value) { *target = value; }
CUDA_ON_CPU_STORE(__stwb)
CUDA_ON_CPU_STORE(__stcg)
CUDA_ON_CPU_STORE(__stcs)
CUDA_ON_CPU_STORE(__stwt)
#undef CUDA_ON_CPU_STORE

namespace cuda_on_cpu {

template <typename T>
T sum(T a, T b) { return a + b; }
inline float2 sum(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
inline float4 sum(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

}  // namespace cuda_on_cpu

#define CUDA_ON_CPU_ATOMIC(name, result)    \
  template <typename T, typename V>         \
  T name(T* target, V operand) {            \
    const T old = *target, value = operand; \
    *target = result;                       \
    return old;                             \
  }
#define CUDA_ON_CPU_ATOMICS(scope)                                                \
  CUDA_ON_CPU_ATOMIC(atomicAdd##scope, cuda_on_cpu::sum(old, value))              \
  CUDA_ON_CPU_ATOMIC(atomicSub##scope, old - value)                               \
  CUDA_ON_CPU_ATOMIC(atomicMin##scope, min(old, value))                           \
  CUDA_ON_CPU_ATOMIC(atomicMax##scope, max(old, value))                           \
  CUDA_ON_CPU_ATOMIC(atomicAnd##scope, old & value)                               \
  CUDA_ON_CPU_ATOMIC(atomicOr##scope, old | value)                                \
  CUDA_ON_CPU_ATOMIC(atomicXor##scope, old ^ value)                               \
  CUDA_ON_CPU_ATOMIC(atomicExch##scope, value)                                    \
  CUDA_ON_CPU_ATOMIC(atomicInc##scope, old >= value ? 0 : old + 1)                \
  CUDA_ON_CPU_ATOMIC(atomicDec##scope, old == 0 || old > value ? value : old - 1) \
  template <typename T, typename E, typename V>                                   \
  T atomicCAS##scope(T* target, E expected, V value) {                            \
    const T old = *target;                                                        \
    if (old == T(expected)) *target = T(value);                                   \
    return old;                                                                   \
  }
CUDA_ON_CPU_ATOMICS()
CUDA_ON_CPU_ATOMICS(_block)
CUDA_ON_CPU_ATOMICS(_system)
#undef CUDA_ON_CPU_ATOMICS
#undef CUDA_ON_CPU_ATOMIC

// A launch here starts only once the one before it has ended.
inline void cudaGridDependencySynchronize() {}
inline void cudaTriggerProgrammaticLaunchCompletion() {}
