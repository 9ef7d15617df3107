"""CUDA's global functions.

In a kernel's own namespace, a user's overload of one of these would hide the others, and calls that
had found those when the kernel was verified would quietly convert their arguments.
"""

import re

_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh cospi erf erfc erfinv exp
    exp10 exp2 expm1 fabs fdim floor fma fmax fmin fmod frexp hypot ldexp lgamma llrint llround log
    log10 log1p log2 logb lrint lround modf nearbyint nextafter normcdf pow rcbrt remainder
    rint round rsqrt scalbn sin sincos sincospi sinh sinpi sqrt tan tanh tgamma trunc
"""
_OTHERS = """
    abs labs llabs min max umin umax llmin llmax ullmin ullmax isfinite isinf isnan signbit memcpy
    memset printf __ldg __ldca __ldcg __ldcs __stcg __stcs __stwt __shfl_sync __shfl_up_sync
    __shfl_down_sync __shfl_xor_sync
"""
_ATOMICS = "Add Sub Exch Min Max Inc Dec CAS And Or Xor"
_ELEMENTS = "char uchar short ushort int uint long ulong longlong ulonglong float double"

_BUILTINS = {
    *(name + suffix for name in _MATH.split() for suffix in ("", "f")),
    *_OTHERS.split(),
    *(f"atomic{name}" for name in _ATOMICS.split()),
    *(f"make_{element}{count}" for element in _ELEMENTS.split() for count in range(1, 5)),
}


def builtins_in(source: str) -> list[str]:
    return sorted(_BUILTINS.intersection(re.findall(r"(\w+)\s*\(", source)))
