// CUDA's device functions. One thread runs at a time, so plain updates are atomic.
#pragma once

constexpr int warpSize = 32;

inline void __syncthreads() { cuda_on_cpu::wait_for_block(); }
inline void __syncwarp(unsigned = ~0u) { cuda_on_cpu::wait_for_warp(); }
inline void __threadfence() {}
inline void __threadfence_block() {}
[[noreturn]] inline void __trap() { abort(); }

namespace cuda_on_cpu {

inline unsigned thread_rank() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

inline int lane() { return thread_rank() % warpSize; }

// Every lane offers a value, then computes its answer from all the offers.
template <typename T, typename Answer>
auto exchange(T value, Answer answer) {
  static T offers[warpSize];
  offers[lane()] = value;
  wait_for_warp();
  const auto result = answer(offers);
  wait_for_warp();
  return result;
}

template <typename T>
T shuffle(T value, int source) {
  return exchange(value, [=](const T* offers) { return offers[source]; });
}

template <typename T, typename Update>
T update(T* target, Update new_value) {
  const T old = *target;
  *target = new_value(old);
  return old;
}

template <typename To, typename From>
To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace cuda_on_cpu

template <typename T>
T __shfl_sync(unsigned, T value, int source, int width = warpSize) {
  return cuda_on_cpu::shuffle(value, cuda_on_cpu::lane() / width * width + (source & (width - 1)));
}

template <typename T>
T __shfl_down_sync(unsigned, T value, int delta, int width = warpSize) {
  const int lane = cuda_on_cpu::lane();
  return cuda_on_cpu::shuffle(value, lane % width + delta < width ? lane + delta : lane);
}

template <typename T>
T __shfl_up_sync(unsigned, T value, int delta, int width = warpSize) {
  const int lane = cuda_on_cpu::lane();
  return cuda_on_cpu::shuffle(value, lane % width >= delta ? lane - delta : lane);
}

template <typename T>
T __shfl_xor_sync(unsigned, T value, int flip, int width = warpSize) {
  const int lane = cuda_on_cpu::lane(), source = lane ^ flip;
  return cuda_on_cpu::shuffle(value, source / width <= lane / width ? source : lane);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return cuda_on_cpu::exchange(vote != 0, [=](const bool* votes) {
    unsigned ballot = 0;
    for (int lane = 0; lane < warpSize; ++lane) ballot |= unsigned(votes[lane]) << lane;
    return ballot & mask;
  });
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return !__any_sync(mask, !vote); }

template <typename A, typename B>
constexpr auto min(A a, B b) { return b < a ? b : a; }
template <typename A, typename B>
constexpr auto max(A a, B b) { return a < b ? b : a; }

#define CUDA_ON_CPU_ATOMIC(name, result)                                  \
  template <typename T, typename V>                                       \
  T name(T* target, V operand) {                                          \
    const T value = operand;                                              \
    return cuda_on_cpu::update(target, [=](T old) { return T(result); }); \
  }
CUDA_ON_CPU_ATOMIC(atomicAdd, old + value)
CUDA_ON_CPU_ATOMIC(atomicSub, old - value)
CUDA_ON_CPU_ATOMIC(atomicMin, min(old, value))
CUDA_ON_CPU_ATOMIC(atomicMax, max(old, value))
CUDA_ON_CPU_ATOMIC(atomicAnd, old & value)
CUDA_ON_CPU_ATOMIC(atomicOr, old | value)
CUDA_ON_CPU_ATOMIC(atomicXor, old ^ value)
CUDA_ON_CPU_ATOMIC(atomicExch, value)
CUDA_ON_CPU_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
#undef CUDA_ON_CPU_ATOMIC

template <typename T, typename E, typename V>
T atomicCAS(T* target, E expected, V value) {
  return cuda_on_cpu::update(target, [=](T old) { return old == T(expected) ? T(value) : old; });
}

template <typename T>
T __ldg(const T* source) { return *source; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const uint64_t bytes = uint64_t(high) << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> 8 * (picks >> 4 * i & 7) & 0xFF) << 8 * i;
  return picked;
}
inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
// The C library declares these names for itself.
#define __expf expf
#define __logf logf
#define __powf powf
#define __sinf sinf
#define __cosf cosf

inline int __float_as_int(float x) { return cuda_on_cpu::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return cuda_on_cpu::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return cuda_on_cpu::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return cuda_on_cpu::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return cuda_on_cpu::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return cuda_on_cpu::bit_cast<double>(x); }
