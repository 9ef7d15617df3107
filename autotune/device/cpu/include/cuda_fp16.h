#pragma once
#include "small_float_functions.h"

using __half = cuda_on_cpu::SmallFloat<10>;
using __half2 = cuda_on_cpu::SmallPair<__half>;
using half = __half;
using half2 = __half2;

CUDA_ON_CPU_SMALL_FLOAT_FUNCTIONS(__half, half)
