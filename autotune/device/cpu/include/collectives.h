// Barriers, shuffles, votes and reductions of a block or a warp.
#pragma once
#include "scheduler.h"

constexpr int warpSize = 32;

namespace cuda_on_cpu {

inline unsigned thread_rank() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

inline int lane() { return thread_rank() % warpSize; }

// Each of `lanes` offers a value, then computes its answer from the offers of those that came.
template <typename T, typename Answer>
auto exchange(unsigned lanes, T value, Answer answer) {
  alignas(T) static char bytes[warpSize][sizeof(T)];  // T may have no default constructor.
  memcpy(bytes[lane()], &value, sizeof(T));
  const unsigned came = wait_for_lanes(lanes);
  const auto result = answer(reinterpret_cast<const T*>(bytes), came);
  wait_for_lanes(lanes);
  return result;
}

template <typename T>
T shuffle(unsigned lanes, T value, int source) {
  return exchange(lanes, value, [=](const T* offers, unsigned) { return offers[source]; });
}

// The lanes whose offer has the same bits as `wanted`.
template <typename T>
unsigned lanes_offering(unsigned lanes, T value, T wanted) {
  return exchange(lanes, value, [&](const T* offers, unsigned came) {
    unsigned found = 0;
    for (int other = 0; other < warpSize; ++other)
      if (came >> other & 1 && !memcmp(offers + other, &wanted, sizeof(T))) found |= 1u << other;
    return found;
  });
}

// Combines every `stride`-th value, in the order of a butterfly of shuffles: floats round by it.
template <typename T, typename Combine>
T butterfly(const T* const* values, int count, int stride, Combine& combine) {
  if (stride >= count) return **values;
  const T even = butterfly(values, count, 2 * stride, combine);
  return combine(even, butterfly(values + stride, count - stride, 2 * stride, combine));
}

template <typename T, typename Combine>
T reduce_lanes(unsigned lanes, T value, Combine combine) {
  return exchange(lanes, value, [&](const T* offers, unsigned came) {
    const T* values[warpSize];
    int count = 0;
    for (; came; came &= came - 1) values[count++] = offers + __builtin_ctz(came);
    return butterfly(values, count, 1, combine);
  });
}

}  // namespace cuda_on_cpu

inline void __syncthreads() { cuda_on_cpu::wait_for_block(); }
inline void __syncwarp(unsigned lanes = ~0u) { cuda_on_cpu::wait_for_lanes(lanes); }

inline int __syncthreads_count(int vote) {
  static int votes;
  votes = 0;
  __syncthreads();
  votes += vote != 0;
  __syncthreads();
  const int count = votes;
  __syncthreads();
  return count;
}
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return !__syncthreads_or(!vote); }

inline unsigned __activemask(unsigned line = __builtin_LINE()) {
  return cuda_on_cpu::converged_lanes(line);
}

template <typename T>
T __shfl_sync(unsigned lanes, T value, int source, int width = warpSize) {
  const int first = cuda_on_cpu::lane() / width * width;
  return cuda_on_cpu::shuffle(lanes, value, first + (source & (width - 1)));
}

template <typename T>
T __shfl_down_sync(unsigned lanes, T value, int delta, int width = warpSize) {
  const int lane = cuda_on_cpu::lane();
  return cuda_on_cpu::shuffle(lanes, value, lane % width + delta < width ? lane + delta : lane);
}

template <typename T>
T __shfl_up_sync(unsigned lanes, T value, int delta, int width = warpSize) {
  const int lane = cuda_on_cpu::lane();
  return cuda_on_cpu::shuffle(lanes, value, lane % width >= delta ? lane - delta : lane);
}

template <typename T>
T __shfl_xor_sync(unsigned lanes, T value, int flip, int width = warpSize) {
  const int lane = cuda_on_cpu::lane(), source = lane ^ flip;
  return cuda_on_cpu::shuffle(lanes, value, source / width <= lane / width ? source : lane);
}

inline unsigned __ballot_sync(unsigned lanes, int vote) {
  return cuda_on_cpu::lanes_offering(lanes, vote != 0, true) & lanes;
}
inline int __any_sync(unsigned lanes, int vote) { return __ballot_sync(lanes, vote) != 0; }
inline int __all_sync(unsigned lanes, int vote) { return !__any_sync(lanes, !vote); }
inline int __uni_sync(unsigned lanes, int vote) {
  return __all_sync(lanes, vote) | !__any_sync(lanes, vote);
}

template <typename T>
unsigned __match_any_sync(unsigned lanes, T value) {
  return cuda_on_cpu::lanes_offering(lanes, value, value) & lanes;
}

template <typename T>
unsigned __match_all_sync(unsigned lanes, T value, int* all_match) {
  const unsigned alike = __match_any_sync(lanes, value);
  *all_match = alike == __ballot_sync(lanes, 1);
  return *all_match ? lanes : 0;
}

#define CUDA_ON_CPU_REDUCE(name, Result, result)                                              \
  template <typename T>                                                                       \
  auto __reduce_##name##_sync(unsigned lanes, T value) {                                      \
    static_assert(std::is_integral_v<T> && sizeof(T) <= 4, "it takes an int or an unsigned"); \
    using R = Result;                                                                         \
    return cuda_on_cpu::reduce_lanes(lanes, R(value), [](R a, R b) { return result; });       \
  }
CUDA_ON_CPU_REDUCE(add, decltype(+value), a + b)
CUDA_ON_CPU_REDUCE(min, decltype(+value), min(a, b))
CUDA_ON_CPU_REDUCE(max, decltype(+value), max(a, b))
CUDA_ON_CPU_REDUCE(and, unsigned, a & b)
CUDA_ON_CPU_REDUCE(or, unsigned, a | b)
CUDA_ON_CPU_REDUCE(xor, unsigned, a ^ b)
#undef CUDA_ON_CPU_REDUCE
