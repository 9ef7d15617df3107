// Arithmetic and conversions with a rounding mode, and the mathematics that C lacks.
#pragma once
#include <fenv.h>

// Applies a macro to each mode's suffix and name.
#define CUDA_ON_CPU_EACH_ROUNDING(apply, ...) \
  apply(rn, FE_TONEAREST, __VA_ARGS__)        \
  apply(rz, FE_TOWARDZERO, __VA_ARGS__)       \
  apply(ru, FE_UPWARD, __VA_ARGS__)           \
  apply(rd, FE_DOWNWARD, __VA_ARGS__)

namespace cuda_on_cpu {

// Saturates. A GPU makes 0 of NaN, unless either type has 64 bits.
template <typename Integer>
Integer to_integer(double value, int mode, bool from_double = false) {
  constexpr int BITS = 8 * sizeof(Integer);
  constexpr Integer TOP_BIT = 1ull << (BITS - 1), LEAST = TOP_BIT < 0 ? TOP_BIT : 0, MOST = ~LEAST;
  if (isnan(value)) return from_double || BITS == 64 ? TOP_BIT : 0;
  const double whole = mode == FE_TONEAREST  ? nearbyint(value)
                       : mode == FE_UPWARD   ? ceil(value)
                       : mode == FE_DOWNWARD ? floor(value)
                                             : trunc(value);
  return whole <= double(LEAST) ? LEAST : whole >= double(MOST) ? MOST : Integer(whole);
}

// Of pi * x. Reducing x first makes the zeros exact.
inline double sine_of_half_turns(double x) {
  const double turn = remainder(x, 2);
  return sin(M_PI * (fabs(turn) > 0.5 ? copysign(1, turn) - turn : turn));
}

}  // namespace cuda_on_cpu

// Volatile values keep the compiler from folding the operation, fusing it or moving it out.
#define CUDA_ON_CPU_ROUNDED(suffix, mode, Result, name, parameters, expression) \
  inline Result name##_##suffix parameters {                                    \
    if (mode != FE_TONEAREST) fesetround(mode);                                 \
    const volatile Result result = expression;                                  \
    if (mode != FE_TONEAREST) fesetround(FE_TONEAREST);                         \
    return result;                                                              \
  }
#define CUDA_ON_CPU_OPERATION(...) CUDA_ON_CPU_EACH_ROUNDING(CUDA_ON_CPU_ROUNDED, __VA_ARGS__)
#define CUDA_ON_CPU_ARITHMETIC(T, prefix, fused)                    \
  CUDA_ON_CPU_OPERATION(T, prefix##add, (volatile T a, T b), a + b) \
  CUDA_ON_CPU_OPERATION(T, prefix##sub, (volatile T a, T b), a - b) \
  CUDA_ON_CPU_OPERATION(T, prefix##mul, (volatile T a, T b), a * b) \
  CUDA_ON_CPU_OPERATION(T, prefix##div, (volatile T a, T b), a / b) \
  CUDA_ON_CPU_OPERATION(T, prefix##rcp, (volatile T a), 1 / a)      \
  CUDA_ON_CPU_OPERATION(T, prefix##sqrt, (volatile T a), sqrt(a))   \
  CUDA_ON_CPU_OPERATION(T, fused, (volatile T a, T b, T c), fma(a, b, c))
CUDA_ON_CPU_ARITHMETIC(float, __f, __fmaf)
CUDA_ON_CPU_ARITHMETIC(double, __d, __fma)
CUDA_ON_CPU_OPERATION(float, __double2float, (volatile double a), a)
CUDA_ON_CPU_OPERATION(float, __int2float, (volatile int a), a)
CUDA_ON_CPU_OPERATION(float, __uint2float, (volatile unsigned a), a)
CUDA_ON_CPU_OPERATION(float, __ll2float, (volatile long long a), a)
CUDA_ON_CPU_OPERATION(float, __ull2float, (volatile unsigned long long a), a)
CUDA_ON_CPU_OPERATION(double, __ll2double, (volatile long long a), a)
CUDA_ON_CPU_OPERATION(double, __ull2double, (volatile unsigned long long a), a)
#undef CUDA_ON_CPU_ARITHMETIC
#undef CUDA_ON_CPU_OPERATION
#undef CUDA_ON_CPU_ROUNDED
inline double __int2double_rn(int a) { return a; }
inline double __uint2double_rn(unsigned a) { return a; }

#define CUDA_ON_CPU_TO_INTEGER(suffix, mode, Integer, name) \
  inline Integer __float2##name##_##suffix(float x) {       \
    return cuda_on_cpu::to_integer<Integer>(x, mode);       \
  }                                                         \
  inline Integer __double2##name##_##suffix(double x) {     \
    return cuda_on_cpu::to_integer<Integer>(x, mode, true); \
  }
CUDA_ON_CPU_EACH_ROUNDING(CUDA_ON_CPU_TO_INTEGER, int, int)
CUDA_ON_CPU_EACH_ROUNDING(CUDA_ON_CPU_TO_INTEGER, unsigned, uint)
CUDA_ON_CPU_EACH_ROUNDING(CUDA_ON_CPU_TO_INTEGER, long long, ll)
CUDA_ON_CPU_EACH_ROUNDING(CUDA_ON_CPU_TO_INTEGER, unsigned long long, ull)
#undef CUDA_ON_CPU_TO_INTEGER

inline int __float_as_int(float x) { return cuda_on_cpu::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return cuda_on_cpu::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return cuda_on_cpu::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return cuda_on_cpu::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return cuda_on_cpu::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return cuda_on_cpu::bit_cast<double>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(uint64_t(high) << 32 | unsigned(low));
}

inline float __saturatef(float x) { return x > 0 ? min(x, 1.0f) : 0; }
inline float __frsqrt_rn(float x) { return 1 / sqrt(double(x)); }
inline float __fdividef(float a, float b) { return a / b; }
inline float fdividef(float a, float b) { return a / b; }
// The C library declares these names for itself.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __sincosf sincosf
#define __tanf tanf
#define __tanhf tanhf

#define CUDA_ON_CPU_MATH(T, f)                                                               \
  inline T rsqrt##f(T x) noexcept { return 1 / sqrt(x); }                                    \
  inline T rcbrt##f(T x) { return 1 / cbrt(double(x)); }                                     \
  inline T rhypot##f(T x, T y) { return 1 / hypot(double(x), y); }                           \
  inline T norm3d##f(T x, T y, T z) { return hypot(hypot(double(x), y), z); }                \
  inline T norm4d##f(T x, T y, T z, T w) { return hypot(hypot(double(x), y), hypot(z, w)); } \
  inline T rnorm3d##f(T x, T y, T z) { return 1 / norm3d##f(x, y, z); }                      \
  inline T rnorm4d##f(T x, T y, T z, T w) { return 1 / norm4d##f(x, y, z, w); }              \
  inline T normcdf##f(T x) { return erfc(-x * M_SQRT1_2) / 2; }                              \
  inline T sinpi##f(T x) noexcept { return cuda_on_cpu::sine_of_half_turns(x); }             \
  inline T cospi##f(T x) noexcept { return sinpi(0.5 - fabs(remainder(x, 2))); }             \
  inline void sincospi##f(T x, T* sine, T* cosine) { *sine = sinpi(x), *cosine = cospi(x); }
CUDA_ON_CPU_MATH(double, )
CUDA_ON_CPU_MATH(float, f)
#undef CUDA_ON_CPU_MATH
