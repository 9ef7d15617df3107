"""What a call's arguments ask for, apart from their addresses."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from autotune.core.problem import Kind
from autotune.core.strides import Strides
from autotune.runtime.kernel_cache import KernelCache

_OTHER_LETTER = {"n": "t", "t": "n"}


@dataclass(frozen=True)
class Operand:
    """What one of a call's arguments is to the kernel."""

    name: str
    shape: tuple[int, ...]
    """Of the caller's array, or of its copy."""
    dtype: str
    is_read: bool = True
    is_written: bool = False
    is_copied: bool = False
    """The kernel gets a dense temporary in place of the caller's array."""
    strides: Strides | None = None
    """Where the caller's array lies, if it is not dense but a kernel might use it there."""
    is_transposed: bool = False
    """Whether it lies with the other layout than its copy has."""
    may_be: str = ""
    """An output that may be the very same array."""


@dataclass(frozen=True)
class CallSpec:
    cache: KernelCache
    kind: Kind
    sizes: tuple[int, ...]
    """The dimensions, and then the batch."""
    operands: Sequence[Operand | None]
    """For each argument. One that is written but not given is allocated."""

    @property
    def strides(self) -> dict[str, Strides]:
        """Of the operands that are neither dense nor copied."""
        return {o.name: o.strides for o in self.operands if o and o.strides and not o.is_copied}

    def in_place(self, names: Collection[str]) -> "CallSpec":
        """With these operands left where they lie. The layout has a letter for the first few."""
        operands, letters = list(self.operands), list(self.kind.layout)
        for at, operand in enumerate(self.operands):
            if operand and operand.name in names:
                operands[at] = replace(operand, is_copied=False)
                if operand.is_transposed:
                    letters[at] = _OTHER_LETTER[letters[at]]
        return replace(self, kind=self.kind._replace(layout="".join(letters)), operands=operands)


Describe = Callable[..., CallSpec]
"""Takes a `View` or None for each argument, and then the options. It copies all but dense ones."""
