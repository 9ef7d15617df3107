"""The `#include`s that are left once a user's own headers have been inlined."""

import re

from autotune.codegen.cuda_file.items import CudaFile, Item

# Every compiler that we use has these, and no parameter is likely to share a name with them.
_BASIC = re.compile(
    r"c?(assert|float|limits(?=\.h)|math|stddef|stdint|stdio|stdlib|string(?=\.h)|inttypes)(\.h)?"
    r"|climits|cstring|cuda_(fp16|bf16|fp8)\.h"
)
_IMPLIED = ("cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h")
# These would add seconds to each compile, so they are kept only where a name shows a need for them.
_SLOW = {
    r"[io]*[fs]?stream|iomanip|string|vector|(unordered_)?(map|set)|chrono|random|regex|thread"
    r"|filesystem|memory|stdexcept|bits/stdc\+\+\.h": r"std|numeric_limits|string|vector",
    r"(thrust|cub)/.*": r"thrust|cub|cuda|std|_?(THRUST|CUB|CCCL|CUDA)_.*",
    r"(torch|ATen|c10)/.*": r"torch|at|c10|std|(TORCH|AT|C10)_.*|.*(half|bfloat16).*",
}
_HEADERS_OF_NAMESPACES = {
    "nvcuda": r"mma\.h|cuda_(pipeline|awbarrier)\.h",
    "wmma": r"mma\.h",
    "cuda": r"cuda/.*",
}


def header_of(file: CudaFile, include: Item) -> str:
    """As `<vector>`, `"missing.h"` or a macro's name."""
    operand = file.text[include.end - len(include.code) : include.end]
    found = re.match(r'\s*("[^"]*"|<[^>]*>|\w*)', operand)
    return found[1] if found else ""


def is_basic(header: str) -> bool:
    return bool(_BASIC.fullmatch(header[1:-1]))


def is_needed(header: str, used: set[str]) -> bool:
    if is_basic(header):
        return True
    for headers, names in _SLOW.items():
        if re.fullmatch(headers, header[1:-1]):
            return any(re.fullmatch(names, word) for word in used)
    return header[1:-1] not in _IMPLIED


def header_declaring(file: CudaFile, namespace: str) -> str | None:
    """The included header that a library's namespace is named after, if there is one."""
    for header in (header_of(file, include) for include in file.directed("include")):
        path = header[1:-1]
        if re.fullmatch(_HEADERS_OF_NAMESPACES.get(namespace, rf"{namespace}(/.*|\.h\w*)"), path):
            return header
    return None


def if_present(header: str, code: str) -> str:
    return f"#if __has_include({header})\n{code}\n#endif"
