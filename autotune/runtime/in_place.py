"""Which of a call's strided arrays are used where they lie, and which are copied."""

from collections.abc import Mapping

from autotune.core.device import Device
from autotune.core.symbolic import evaluate
from autotune.runtime.call_spec import CallSpec


def with_fewest_copies(copying: CallSpec, device: Device, addresses: Mapping[str, int]) -> CallSpec:
    """An array stays in place if the kernel that dense arrays would get takes its strides.

    One that lies transposed changes the layout, so that layout must have kernels that are as good.
    """
    best, kept = copying, list[str]()
    for name in (operand.name for operand in copying.operands if operand and operand.strides):
        spec = copying.in_place([*kept, name])
        own = {o.name: addresses[o.name] for o in spec.operands if o and not o.is_copied}
        if spec.kind != copying.kind and _rank(spec, device) < _rank(copying, device):
            continue
        if spec.cache.kernels(device, spec.kind).as_if_dense(spec.sizes, own, spec.strides):
            best, kept = spec, [*kept, name]
    return best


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
