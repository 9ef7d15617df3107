"""The operators that stand for sites. They come after autograd, so they have no gradients."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune.pytorch.compiler import inductor
from autotune.pytorch.gain import is_worthwhile
from autotune.pytorch.operators import fake_fused_linear, fake_matmul
from autotune.runtime import calls
from autotune.runtime.prepared_call import Call, calls_by_site


class CompiledCall(NamedTuple):
    """What a call in a compiled graph takes beside its tensors."""

    dtype: str
    site_id: str
    """Unique, if the site's tensors have the same shapes and strides at every call. Else empty."""
    is_batched: bool = False
    """Then it is `matmul`. Otherwise the rest is as for `calls.prepare_linear`."""
    names: str = ""
    steps: str = ""
    numbers: Mapping[str, float] = {}
    activation: str | None = None
    out_dtype: str | None = None
    only_if_faster: bool = False
    """For a product of dynamic size, with a bias at most: at other sizes PyTorch's may win."""

    def to_text(self) -> str:
        return json.dumps(self)

    def prepare(self, tensors: Sequence[Tensor]) -> Call:
        if self.is_batched:
            return calls.prepare_matmul(tensors, self.dtype, None)
        options = self.numbers, self.activation, self.out_dtype, self.dtype
        return calls.prepare_linear(tensors, self.names, self.steps, *options, None)


@cache
def _parse(text: str) -> CompiledCall:
    return CompiledCall(*json.loads(text))


def _run(tensors: Sequence[Tensor], text: str) -> Any:
    call = _parse(text)
    if call.only_if_faster:
        x, weight, (n, k) = tensors[0], tensors[1], tensors[1].shape
        layout = ("n" if x.stride(1) == 1 else "t") + ("t" if weight.stride(1) == 1 else "n")
        if not is_worthwhile(x.device, call.dtype, layout, call.steps, len(x), n, k, 0.0, None):
            return torch.nn.functional.linear(*tensors)
    return call.prepare(tensors).run(tensors, None, call.numbers)


def _run_from_inductor(tensors: Sequence[Tensor], text: str) -> Any:
    """Inductor's code has checked the graph's inputs, so a static site need not look at its own."""
    call = _parse(text)
    if not call.site_id:
        return _run(tensors, text)
    if (prepared := calls_by_site.get(call.site_id)) is None:
        prepared = calls_by_site[call.site_id] = call.prepare(tensors)
    return prepared.run(tensors, None, call.numbers)


def _fake(tensors: Sequence[Tensor], text: str) -> Any:
    call = _parse(text)
    if call.is_batched:
        return fake_matmul(*tensors)
    named = call.names, call.steps, " ".join(call.numbers)
    options = call.activation, call.out_dtype, call.dtype, None
    outputs = fake_fused_linear(tensors, *named, [], *options)
    return tuple(outputs) if outputs[1:] else outputs[0]


_LIBRARY = torch.library.Library("autotune", "FRAGMENT")


def _define(name: str, returns: str) -> Any:
    schema = f"{name}(Tensor[] tensors, str call) -> {returns}"
    _LIBRARY.define(schema, tags=[torch.Tag.flexible_layout])
    _LIBRARY.impl(name, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"autotune::{name}", _fake, lib=_LIBRARY)
    operator = getattr(torch.ops.autotune, name).default
    inductor.call_directly(operator, f"autotune_{name}", _run_from_inductor)
    return operator


SITE = _define("site", "Tensor")
SITE_PAIR = _define("site_pair", "(Tensor, Tensor)")
"""With `pre_activation`."""
