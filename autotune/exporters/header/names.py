"""Users' words as C++ names, comments and strings, where they can be nothing else."""

import re
from collections.abc import Iterable

from autotune.core.operation import Operation
from autotune.core.problem import Kind

_SHORT_DTYPES = {"bfloat16": "bf16", "float8_e4m3": "e4m3"}
_RESERVED = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
    const consteval constexpr constinit continue decltype default delete do double else enum
    explicit export extern false float for friend goto if inline int long mutable namespace new
    noexcept not not_eq nullptr operator or or_eq private protected public register requires return
    short signed sizeof static struct switch template this throw true try typedef typeid typename
    union unsigned using virtual void volatile while xor xor_eq linux unix errno assert
    given steps stream workspace tuned members field address least ceil_div tensor_map sm_count
"""


def identifiers(words: Iterable[str]) -> dict[str, str]:
    """A distinct name for each word: the word itself, where that can be."""
    taken, names = set(_RESERVED.split()), {}
    for word in dict.fromkeys(words):
        name = re.sub(r"[^A-Za-z0-9]+", "_", word).strip("_")
        name = name if name[:1].isalpha() else f"x{name}"
        # Capitals may be a macro's, and numbered names are ours.
        while name in taken or re.fullmatch(r"[A-Z][A-Z0-9_]*[A-Z0-9]|(t|kernel_|plan_)\d+", name):
            name += "_"
        taken.add(name)
        names[word] = name
    return names


def function_words(kind: Kind, operation: Operation | None) -> str:
    """As `matmul bf16 nt batched bias+gelu`."""
    dtype = _SHORT_DTYPES.get(kind.dtype) or kind.dtype.replace("float", "f").replace("int", "i")
    has_layouts = kind.layout != "nn" or bool(operation and len(operation.layouts) > 1)
    words = (kind.op, dtype, kind.layout * has_layouts, "batched" * kind.batched, kind.epilogue)
    return " ".join(filter(None, words))


def plain(text: str) -> str:
    """Fit for a line comment or a string literal."""
    return re.sub(r"""[^\w !#$%&'()*+,\-./:;<=>@\[\]^{|}~]""", "_", text, flags=re.ASCII)
