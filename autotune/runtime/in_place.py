"""Which of a call's strided arrays are used where they lie, and which are copied."""

from collections.abc import Iterable, Mapping, Sequence

from autotune.core.device import Device
from autotune.core.symbolic import evaluate
from autotune.runtime.call_spec import CallSpec, Operand


def with_fewest_copies(copying: CallSpec, device: Device, addresses: Mapping[str, int]) -> CallSpec:
    """An array stays in place if the kernel that dense arrays would get takes its strides.

    One that lies transposed changes the layout, so that layout must have kernels that are as good.
    """
    best, kept = copying, list[str]()
    for names in _groups(copying.operands):
        spec = copying.in_place([*kept, *names])
        own = {o.name: addresses[o.name] for o in spec.operands if not o.is_copied}
        if spec.kind != copying.kind and _rank(spec, device) < _rank(copying, device):
            continue
        if spec.cache.kernels(device, spec.kind).as_if_dense(spec.sizes, own, spec.strides):
            best, kept = spec, [*kept, *names]
    return best


def _groups(operands: Sequence[Operand]) -> Iterable[list[str]]:
    """Of those that might stay. Transposed weights share a letter, so they stay or go together."""
    groups: dict[int | str, list[str]] = {}
    for o in (operand for operand in operands if operand.strides):
        groups.setdefault(o.name if o.transposes is None else o.transposes, []).append(o.name)
    return groups.values()


def _rank(spec: CallSpec, device: Device) -> tuple[int, int]:
    """Of a layout, by its first legal fallback: a high level, and then little to repack.

    Winners would not tell, since one of any level may be the fastest on a small problem.
    """
    dispatcher = spec.cache.kernels(device, spec.kind).dispatcher
    values = dispatcher.values(spec.sizes, {})
    for choice in dispatcher.fallbacks:
        if choice.plan.holds_for(values):
            return choice.level, -sum(evaluate(s, values) for s in choice.plan.workspaces.values())
    return 0, 0
