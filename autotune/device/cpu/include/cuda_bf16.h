#pragma once
#include "small_float_functions.h"

using __nv_bfloat16 = cuda_on_cpu::SmallFloat<7>;
using __nv_bfloat162 = cuda_on_cpu::SmallPair<__nv_bfloat16>;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

CUDA_ON_CPU_SMALL_FLOAT_FUNCTIONS(__nv_bfloat16, bfloat16)
