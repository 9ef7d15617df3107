"""Tells what the CPU device lacks from what is wrong with a kernel."""

import re

from autotune.core.trial import VariantError

_ROUNDING = "r[nzud]"
# CUDA's names that `include/` lacks, by what they are part of. They are spelled out closely, so
# that a typo of a name that it has matches none.
_NAMES = {
    "tensor cores": r"nvcuda|wmma",
    "libraries": r"cub|thrust|cutlass|cute|cuda|curand(State\w*|_\w+)|(make_)?cu(Float|Double)?"
    r"Complex|cuC(real|imag|add|sub|mul|div|abs|fma|onj)f?",
    "textures": r"texture|surface|cuda(Texture|Surface)Object_t|tex1Dfetch|tex2Dgather"
    r"|(tex|surf)([123]D|Cubemap)(Layered)?(Lod|Grad|read|write)?",
    "clusters": r"this_cluster|cluster_group|__cluster(_(barrier|map|query)_|[A-Z])\w+"
    r"|__threadfence_cluster",
    "asynchronous barriers and TMA": r"CUtensorMap|__mbarrier_\w+|__pipeline_arrive_on"
    r"|__barrier_sync(_count)?|barrier_(arrive|wait)|arrival_token",
    "cooperative groups": r"block_tile_memory|(reduce|(in|ex)clusive_scan)_(update|store)(_async)?",
    "address spaces": r"__cvta_\w+_to_\w+|__is(Global|(Cta|Cluster)?Shared|(Grid)?Constant|Local)"
    r"|__nv_associate_access_property",
    "small floats": r"__nv_fp[468](?!_e4m3$)(x[24])?_\w+|__nv_cvt_\w+|__NV_(E\dM\d|SATFINITE|NOSAT)"
    rf"|__(half|nv_bfloat16)2?_raw|__x|__(half|bfloat16)2(u?ll|u?char)_{_ROUNDING}"
    rf"|__u?ll2(half|bfloat16)_{_ROUNDING}|__hb?(eq|ne|[lg][te])(u2?|u?2_mask)|__hcmadd"
    r"|h2?tanh_approx|CUDART_\w+_(FP|BF)16",
    "integer intrinsics": r"__v(abs(ss)?|neg(ss)?|avgs|haddu|sad[su]|set(eq|ne|[lg][te][su]))[24]"
    r"|__vi(add|b)?(min|max)3?_[su](32|16x2)(_relu)?|__nv_bswap(16|32|64)|__nv_atomic_\w+",
    "mathematics": r"(erfc?inv|erfcx|normcdfinv|r?norm|cyl_bessel_i[01])f?|fdivide"
    rf"|__fmaf_ieee_{_ROUNDING}|(make_)?(double|u?long|u?longlong)4_(16|32)a"
    r"|CUDART_(ZERO|NEG_ZERO|ONE|MIN_DENORM|THIRD|TWOTHIRD|L2T|LG2|LGE|LNT|LNPI|3PIO4|2_OVER_PI"
    r"|SQRT_2OPI|SQRT_2PI|TWO_TO_M?\d+)(_F)?",
    "profiling": r"clock|clock64|__prof_trigger|__brkpt|__pm[0-3]",
    "the runtime": r"cuda(Stream|Event|Error)_t|cuda(Malloc|Free|GetLastError|PeekAtLastError)"
    r"|cuda(Device|Stream|Event|Graph|Launch|Memcpy|Memset|Occupancy|GetDevice|GetError)\w*",
}
# A user's variable may be called so too. These count only where they are used as CUDA uses them.
_PLAIN_WORDS = {
    **dict.fromkeys(("cub", "cute", "cuda"), r"\b{0}\s*::|\bnamespace\s+(\w+\s*=\s*)?{0}\b"),
    **dict.fromkeys(("texture", "surface"), r"\b{0}\s*<"),
    **dict.fromkeys(("norm", "rnorm", "clock"), r"\b{0}\s*\("),
}
_HEADERS = re.compile(
    r"(cub|thrust|cuda|nv|cutlass|cute|cooperative_groups|crt)/.+"
    r"|(mma|cuda_(awbarrier\w*|fp[46]|runtime_api|device_runtime_api|texture_types|stdint)"
    r"|cudaTypedefs|cuComplex|curand\w*|cublas\w*|cufft\w*|nvfunctional|sm_\d\d_\w+"
    r"|device_(functions|launch_parameters|types|atomic_functions)|vector_functions|math_functions"
    r"|(builtin|driver|texture|surface)_types|(texture|surface)_\w+_functions)(\.h)?"
)

# As GCC and Clang put them, with their quotes made plain.
_UNKNOWN_NAME = re.compile(
    r"'(?:\w+::)*(\w+)'(?: in .+?)? (?:was not declared|has not been declared|does not name a"
    r"|is not a (?:member|namespace|class))"
    r"|(?:no (?:member|type|template) named|no arguments to|undeclared identifier"
    r"|unknown type name) '(\w+)'"
)
_MISSING_HEADER = re.compile(r"fatal error: '?([^\s:']+)(?:: No such file|' file not found)")
_ASSEMBLY = re.compile(
    r"\bError: |<inline asm>|error: .*(?:\bconstraints?\b.*(?:asm|register)|(?<!before )'asm'"
    r"|\bin asm\b|invalid instruction|unknown token)"
)
_OWN_ASSERTION = re.compile(r"error: static.assert.*the CPU device lacks ([^\"]+)")
# GCC says this first of a function whose first parameter has an unknown type.
_PRELIMINARY = re.compile(r"declared void$")


def name_limit(failure: VariantError, source: str) -> VariantError:
    """Puts a line in front if the first error is the device's doing."""
    lines = re.sub("[\u2018\u2019]", "'", failure.message).splitlines()
    errors = (line for line in lines if re.search(r"\b[eE]rror: ", line))
    first = next((line for line in errors if not _PRELIMINARY.search(line)), "")
    if not (lacking := _what_is_lacking(first, source)):
        return failure
    limit = f"a limit of the CPU device: it lacks {lacking}, so try this kernel on a GPU"
    return VariantError(failure.status, f"{limit}\n{failure.message}")


def _what_is_lacking(error: str, source: str) -> str | None:
    if asserted := _OWN_ASSERTION.search(error):
        return asserted[1]
    if header := _MISSING_HEADER.search(error):
        return f"<{header[1]}>" if _HEADERS.fullmatch(header[1]) else None
    if unknown := _UNKNOWN_NAME.search(error):
        return _described(unknown[1] or unknown[2], source)
    if _ASSEMBLY.search(error) and re.search(r"\b(?:__)?asm(?:__)?\b", source):
        return "inline PTX"
    if "<<<" in source and re.search(r"expected (primary-)?expression( before '<' token)?$", error):
        return "launches from a kernel"
    return None


def _described(name: str, source: str) -> str | None:
    if name in _PLAIN_WORDS and not re.search(_PLAIN_WORDS[name].format(name), source):
        return None
    topic = next((topic for topic, names in _NAMES.items() if re.fullmatch(names, name)), None)
    return topic and f"{name} ({topic})"
