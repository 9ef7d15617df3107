"""What a call's arguments ask for, apart from their addresses."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from autotune.core.problem import Kind
from autotune.core.strides import Strides
from autotune.runtime.kernel_cache import KernelCache
from autotune.runtime.linear_arguments import CONSTANT_TENSORS, CONSTANT_WEIGHT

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
    transposes: int | None = None
    """If it lies with the other layout than its copy has, the index of its letter in the layout."""
    is_last_axis_first: bool = False
    """Its copy has the caller's last axis in front, as the block scales of A lie."""
    may_be: str = ""
    """An output that may be the very same array."""
    argument: str = ""
    """What errors call it, if the caller does not know it by its name."""


@dataclass(frozen=True)
class CallSpec:
    cache: KernelCache
    kind: Kind
    sizes: tuple[int, ...]
    """The dimensions, and then the batch."""
    operands: Sequence[Operand]
    """For each argument, and then for any further outputs. An absent output is allocated."""

    @property
    def strides(self) -> dict[str, Strides]:
        """Of the operands that are neither dense nor copied."""
        return {o.name: o.strides for o in self.operands if o.strides and not o.is_copied}

    def in_place(self, names: Collection[str]) -> "CallSpec":
        """With these operands left where they lie."""
        operands = [replace(o, is_copied=False) if o.name in names else o for o in self.operands]
        changed = {o.transposes for o in self.operands if o.name in names}
        letters = (
            _OTHER_LETTER[x] if at in changed else x for at, x in enumerate(self.kind.layout)
        )
        return replace(self, kind=self.kind._replace(layout="".join(letters)), operands=operands)

    def kind_to_launch(self, *, copies_all: bool) -> Kind:
        """A weight's copy is written just before the kernel, so it is not constant."""
        constants = (o for o in self.operands if o.name in CONSTANT_TENSORS)
        if self.kind.op != "matmul" or not (copies_all or any(o.is_copied for o in constants)):
            return self.kind
        steps = (step for step in self.kind.epilogue.split("+") if step != CONSTANT_WEIGHT)
        return self.kind._replace(epilogue="+".join(steps))


Describe = Callable[..., CallSpec]
"""Takes a `View` or None for each argument, and then the options. It copies all but dense ones."""
