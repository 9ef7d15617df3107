// The functions that half and bfloat16 share. `name` is the type's word in theirs.
#pragma once
#include "small_float.h"

#define CUDA_ON_CPU_UNARY(T, one, two, result) \
  inline T one(T a) { return result; }         \
  inline T##2 two(T##2 a) { return {one(a.x), one(a.y)}; }
#define CUDA_ON_CPU_BINARY(T, one, two, result) \
  inline T one(T a, T b) { return result; }     \
  inline T##2 two(T##2 a, T##2 b) { return {one(a.x, b.x), one(a.y, b.y)}; }
#define CUDA_ON_CPU_TERNARY(T, one, two, result) \
  inline T one(T a, T b, T c) { return result; } \
  inline T##2 two(T##2 a, T##2 b, T##2 c) { return {one(a.x, b.x, c.x), one(a.y, b.y, c.y)}; }

#define CUDA_ON_CPU_SMALL_ARITHMETIC(T, name, op)                \
  CUDA_ON_CPU_BINARY(T, __h##name, __h##name##2, a op b)         \
  CUDA_ON_CPU_BINARY(T, __h##name##_rn, __h##name##2_rn, a op b) \
  CUDA_ON_CPU_BINARY(T, __h##name##_sat, __h##name##2_sat, __saturatef(a op b))
#define CUDA_ON_CPU_SMALL_MATH(T, name, result) CUDA_ON_CPU_UNARY(T, h##name, h2##name, result)
#define CUDA_ON_CPU_SMALL_COMPARISON(T, name, result)                                             \
  inline bool __h##name(T a, T b) { return result; }                                              \
  inline T##2 __h##name##2(T##2 a, T##2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; } \
  inline bool __hb##name##2(T##2 a, T##2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }
#define CUDA_ON_CPU_SMALL_INTEGER(suffix, mode, T, name, Integer, word)            \
  inline T __##word##2##name##_##suffix(Integer x) { return T::rounded(x, mode); } \
  inline Integer __##name##2##word##_##suffix(T x) {                               \
    return cuda_on_cpu::to_integer<Integer>(x, mode);                              \
  }
#define CUDA_ON_CPU_SMALL_FROM_FLOAT(suffix, mode, T, name) \
  inline T __float2##name##_##suffix(float x) { return T::rounded(x, mode); }

#define CUDA_ON_CPU_SMALL_FLOAT_FUNCTIONS(T, name)                                         \
  inline T __float2##name(float x) { return x; }                                           \
  inline T __double2##name(double x) { return x; }                                         \
  inline float __##name##2float(T x) { return x; }                                         \
  CUDA_ON_CPU_EACH_ROUNDING(CUDA_ON_CPU_SMALL_FROM_FLOAT, T, name)                         \
  CUDA_ON_CPU_EACH_ROUNDING(CUDA_ON_CPU_SMALL_INTEGER, T, name, int, int)                  \
  CUDA_ON_CPU_EACH_ROUNDING(CUDA_ON_CPU_SMALL_INTEGER, T, name, unsigned, uint)            \
  CUDA_ON_CPU_EACH_ROUNDING(CUDA_ON_CPU_SMALL_INTEGER, T, name, short, short)              \
  CUDA_ON_CPU_EACH_ROUNDING(CUDA_ON_CPU_SMALL_INTEGER, T, name, unsigned short, ushort)    \
  inline short __##name##_as_short(T x) { return cuda_on_cpu::bit_cast<short>(x); }        \
  inline unsigned short __##name##_as_ushort(T x) { return __##name##_as_short(x); }       \
  inline T __short_as_##name(short x) { return cuda_on_cpu::bit_cast<T>(x); }              \
  inline T __ushort_as_##name(unsigned short x) { return __short_as_##name(x); }           \
                                                                                           \
  inline T##2 make_##name##2(T x, T y) { return {x, y}; }                                  \
  inline T##2 __halves2##name##2(T x, T y) { return {x, y}; }                              \
  inline T##2 __##name##2##name##2(T x) { return {x, x}; }                                 \
  inline T##2 __float2##name##2_rn(float x) { return {x, x}; }                             \
  inline T##2 __floats2##name##2_rn(float x, float y) { return {x, y}; }                   \
  inline T##2 __float22##name##2_rn(float2 a) { return {a.x, a.y}; }                       \
  inline float2 __##name##22float2(T##2 a) { return {a.x, a.y}; }                          \
  inline T __low2##name(T##2 a) { return a.x; }                                            \
  inline T __high2##name(T##2 a) { return a.y; }                                           \
  inline float __low2float(T##2 a) { return a.x; }                                         \
  inline float __high2float(T##2 a) { return a.y; }                                        \
  inline T##2 __low2##name##2(T##2 a) { return {a.x, a.x}; }                               \
  inline T##2 __high2##name##2(T##2 a) { return {a.y, a.y}; }                              \
  inline T##2 __lows2##name##2(T##2 a, T##2 b) { return {a.x, b.x}; }                      \
  inline T##2 __highs2##name##2(T##2 a, T##2 b) { return {a.y, b.y}; }                     \
  inline T##2 __lowhigh2highlow(T##2 a) { return {a.y, a.x}; }                             \
                                                                                           \
  CUDA_ON_CPU_SMALL_ARITHMETIC(T, add, +)                                                  \
  CUDA_ON_CPU_SMALL_ARITHMETIC(T, sub, -)                                                  \
  CUDA_ON_CPU_SMALL_ARITHMETIC(T, mul, *)                                                  \
  CUDA_ON_CPU_BINARY(T, __hdiv, __h2div, a / b)                                            \
  CUDA_ON_CPU_BINARY(T, __hmin, __hmin2, a == b && signbit(float(b)) ? b : min(a, b))      \
  CUDA_ON_CPU_BINARY(T, __hmax, __hmax2, a == b && signbit(float(a)) ? b : max(a, b))      \
  CUDA_ON_CPU_BINARY(T, __hmin_nan, __hmin2_nan, a != a || b != b ? T(NAN) : __hmin(a, b)) \
  CUDA_ON_CPU_BINARY(T, __hmax_nan, __hmax2_nan, a != a || b != b ? T(NAN) : __hmax(a, b)) \
  CUDA_ON_CPU_TERNARY(T, __hfma, __hfma2, T::fused(a, b, c))                               \
  CUDA_ON_CPU_TERNARY(T, __hfma_sat, __hfma2_sat, __saturatef(__hfma(a, b, c)))            \
  CUDA_ON_CPU_TERNARY(T, __hfma_relu, __hfma2_relu, __hmax_nan(__hfma(a, b, c), 0))        \
  CUDA_ON_CPU_UNARY(T, __hneg, __hneg2, -a)                                                \
  CUDA_ON_CPU_UNARY(T, __habs, __habs2, fabsf(a))                                          \
                                                                                           \
  CUDA_ON_CPU_SMALL_MATH(T, sqrt, sqrtf(a))                                                \
  CUDA_ON_CPU_SMALL_MATH(T, rsqrt, rsqrtf(a))                                              \
  CUDA_ON_CPU_SMALL_MATH(T, rcp, 1 / a)                                                    \
  CUDA_ON_CPU_SMALL_MATH(T, exp, expf(a))                                                  \
  CUDA_ON_CPU_SMALL_MATH(T, exp2, exp2f(a))                                                \
  CUDA_ON_CPU_SMALL_MATH(T, exp10, exp10f(a))                                              \
  CUDA_ON_CPU_SMALL_MATH(T, log, logf(a))                                                  \
  CUDA_ON_CPU_SMALL_MATH(T, log2, log2f(a))                                                \
  CUDA_ON_CPU_SMALL_MATH(T, log10, log10f(a))                                              \
  CUDA_ON_CPU_SMALL_MATH(T, sin, sinf(a))                                                  \
  CUDA_ON_CPU_SMALL_MATH(T, cos, cosf(a))                                                  \
  CUDA_ON_CPU_SMALL_MATH(T, tanh, tanhf(a))                                                \
  CUDA_ON_CPU_SMALL_MATH(T, floor, floorf(a))                                              \
  CUDA_ON_CPU_SMALL_MATH(T, ceil, ceilf(a))                                                \
  CUDA_ON_CPU_SMALL_MATH(T, trunc, truncf(a))                                              \
  CUDA_ON_CPU_SMALL_MATH(T, rint, rintf(a))                                                \
                                                                                           \
  CUDA_ON_CPU_SMALL_COMPARISON(T, eq, a == b)                                              \
  CUDA_ON_CPU_SMALL_COMPARISON(T, ne, a < b || a > b)                                      \
  CUDA_ON_CPU_SMALL_COMPARISON(T, lt, a < b)                                               \
  CUDA_ON_CPU_SMALL_COMPARISON(T, le, a <= b)                                              \
  CUDA_ON_CPU_SMALL_COMPARISON(T, gt, a > b)                                               \
  CUDA_ON_CPU_SMALL_COMPARISON(T, ge, a >= b)                                              \
  inline bool __hisnan(T a) { return a != a; }                                             \
  inline T##2 __hisnan2(T##2 a) { return {__hisnan(a.x), __hisnan(a.y)}; }                 \
  inline int __hisinf(T a) { return (a == INFINITY) - (a == -INFINITY); }
