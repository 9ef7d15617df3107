"""`--symbol`: the `__constant__` and `__device__` variables that tensors fill."""

import re
from collections.abc import Collection, Mapping, Sequence

from autotune.codegen.cuda_file.items import CudaFile, Item
from autotune.codegen.cuda_file.names import declared_names, is_function, outline
from autotune.codegen.cuda_file.reachability import reachable
from autotune.core.errors import AutotuneError, unknown
from autotune.core.operation import Tensor
from autotune.core.plan import CopyToSymbol, is_cpp_name


def parse_symbols(texts: Sequence[str]) -> list[CopyToSymbol]:
    copies: dict[str, CopyToSymbol] = {}
    for text in texts:
        symbol, _, tensor = (part.strip() for part in text.partition("="))
        if not (is_cpp_name(symbol) and tensor):
            raise AutotuneError(f"bad --symbol {text!r}: give VARIABLE=TENSOR, as weights=b")
        if symbol in copies:
            raise AutotuneError(f"--symbol names {symbol} twice")
        copies[symbol] = CopyToSymbol(symbol, tensor)
    return list(copies.values())


def qualify(copy: CopyToSymbol, file: CudaFile, tensors: Mapping[str, Tensor]) -> CopyToSymbol:
    """Checks it, and adds any namespaces that the user left out."""
    inputs = [name for name, tensor in tensors.items() if tensor.is_read]
    if copy.buffer not in inputs:
        raise AutotuneError(f"--symbol: {unknown('input', copy.buffer, inputs)}")
    variables = _variables(file, {"__constant__", "__device__"})
    found = [name for name in variables if name.endswith(f"::{copy.symbol}")]
    if copy.symbol in variables or (not found and "##" in file.code):  # A macro may declare it.
        return copy
    if len(found) != 1:
        raise AutotuneError(f"--symbol: {unknown('device variable', copy.symbol, variables)}")
    return CopyToSymbol(found[0], copy.buffer)


def unfilled_constants(
    file: CudaFile, roots: Collection[str], filled: Collection[str]
) -> list[str]:
    """The `__constant__` variables that the kernel names, and that only the host could fill."""
    kept, _ = reachable(file, roots, guessing=False)
    unfilled = []
    for name, item in _variables(file, {"__constant__"}).items():
        own = name.rpartition(":")[2]
        is_read = any(own in other.words for other in kept if other is not item)
        is_bare = re.search(rf"\b{own}\s*(\[\]\s*)*[,;]", outline(item.code))
        if is_read and is_bare and name not in filled:
            unfilled.append(name)
    return unfilled


def _variables(file: CudaFile, qualifiers: set[str]) -> dict[str, Item]:
    return {
        "::".join([*item.namespaces, name]): item
        for item in file.declarations
        if not (item.is_disabled or is_function(item))
        and qualifiers & file.with_expansions(outline(item.code))
        for name in sorted(declared_names(file, item))
    }
