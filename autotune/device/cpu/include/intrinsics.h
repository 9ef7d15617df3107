// The device functions that need no #include.
#pragma once

#define __managed__
#define __inline_hint__
#ifndef __clang__
#define __builtin_assume(condition) void(0)
#endif

[[noreturn]] inline void __trap() { abort(); }
inline void __nanosleep(unsigned) {}

// As fminf and fmaxf, they prefer a number to NaN.
template <typename A, typename B>
constexpr auto min(A a, B b) { return b < a || a != a ? b : a; }
template <typename A, typename B>
constexpr auto max(A a, B b) { return a < b || a != a ? b : a; }

namespace cuda_on_cpu {

template <typename To, typename From>
To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace cuda_on_cpu

#include "collectives.h"
#include "float_intrinsics.h"
#include "integer_intrinsics.h"
#include "memory_intrinsics.h"
