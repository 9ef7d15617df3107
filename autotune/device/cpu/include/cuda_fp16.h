#pragma once
#include "small_float.h"

using __half = cuda_on_cpu::SmallFloat<10>;
using half = __half;

inline __half __float2half(float value) { return value; }
inline __half __float2half_rn(float value) { return value; }
inline __half __double2half(double value) { return value; }
inline float __half2float(__half value) { return value; }
