"""The gradients of a matmul with fused steps. Its tensors go by the operation's names."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from autotune.core.errors import AutotuneError
from autotune.core.problem import name_and_numbers
from autotune.runtime.linear_arguments import (
    CONSTANT_WEIGHT,
    OFFSETS,
    PRE_ACTIVATION,
    WEIGHT_SCALE,
    part_names,
)

_ATEN = torch.ops.aten
_BACKWARDS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda gradient, x: _ATEN.threshold_backward(gradient, x, 0),
    "gelu": lambda gradient, x: _ATEN.gelu_backward(gradient, x, approximate="tanh"),
    "gelu_erf": _ATEN.gelu_backward,
    # ATen's silu_backward has no second derivative.
    "silu": lambda gradient, x: gradient * (s := x.sigmoid()) * (1 + x * (1 - s)),
}
"""Each takes the gradient, and what went into the activation."""


def _gated_backward(
    name: str, activation: Callable[[Tensor], Tensor], gradient: Tensor, x: Tensor
) -> Tensor:
    gate, up = x.chunk(2, -1)
    return torch.cat([_BACKWARDS[name](gradient * up, gate), gradient * activation(gate)], -1)


_BACKWARDS["swiglu"] = partial(_gated_backward, "silu", functional.silu)
_BACKWARDS["geglu"] = partial(_gated_backward, "gelu", partial(functional.gelu, approximate="tanh"))
_DIFFERENTIABLE = {
    *(CONSTANT_WEIGHT, "weights", "rms_norm", "alpha", "row_scale", "column_scale", "bias"),
    *(PRE_ACTIVATION, *_BACKWARDS, "residual", "float32_output"),
}


def require_gradients(steps: Iterable[str], remedy: str) -> None:
    for step in steps:
        if name_and_numbers(step)[0] not in _DIFFERENTIABLE:
            raise AutotuneError(f"{step} has no gradient: {remedy}")


def require_plain_weights(names: Collection[str]) -> None:
    if OFFSETS in names:
        raise no_gradient("grouped_linear")
    if WEIGHT_SCALE in names:
        raise no_gradient("linear with a quantised weight")


def no_gradient(call: str) -> AutotuneError:
    return AutotuneError(f"{call} has no gradient: call it under torch.no_grad()")


def needs_pre_activation(activation: str | None, names: Collection[str]) -> bool:
    """ReLU's output is positive where its input was, so that serves as well."""
    return activation is not None and (activation != "relu" or "residual" in names)


@dataclass(frozen=True)
class FusedMatmul:
    """What autograd must remember of a call, beside tensors."""

    names: Sequence[str]
    """Of its inputs. The leading axes of `a` may be a batch, or more rows."""
    steps: Sequence[str]
    layout: str
    numbers: Mapping[str, float]
    multiply: Callable[[Tensor, Tensor], Tensor]

    @property
    def activation(self) -> str | None:
        return next((step for step in self.steps if step in _BACKWARDS), None)

    def save(self, ctx: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        ctx.call, kept = self, None
        if PRE_ACTIVATION in self.steps:
            kept = outputs[1]
        elif self.activation and not needs_pre_activation(self.activation, self.names):
            kept = outputs[0]
        pairs = zip(self.names, inputs, strict=True)
        ctx.save_for_backward(kept, *(None if name == "residual" else x for name, x in pairs))
        ctx.set_materialize_grads(False)  # Or an output that is not used costs a pass over zeros.

    def backward(
        self, ctx: Any, of_outputs: Sequence[Tensor | None], wants: Sequence[bool]
    ) -> list[Tensor | None]:
        """A gradient or None for each input."""
        require_plain_weights(self.names)
        require_gradients(self.steps, "apply it outside the kernel")
        (kept, *saved), wanted = ctx.saved_tensors, set(compress(self.names, wants))
        inputs = {name: x for name, x in zip(self.names, saved, strict=True) if x is not None}
        found = _Backward(self, inputs, wanted).run(kept, *of_outputs)
        return [found.get(name) if name in wanted else None for name in self.names]


class Differentiated(torch.autograd.Function):  # type: ignore[misc]
    """A launch that only autograd watches."""

    @staticmethod
    def forward(ctx: Any, call: FusedMatmul, launch: Callable[..., Any], *inputs: Tensor) -> Any:
        outputs = launch(inputs)
        call.save(ctx, inputs, outputs if isinstance(outputs, tuple) else [outputs])
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Any, ...]:
        return None, None, *ctx.call.backward(ctx, gradients, ctx.needs_input_grad[2:])


class _Backward:
    """One pass. What the kernel did not keep is computed again, if it is needed."""

    def __init__(self, call: FusedMatmul, inputs: Mapping[str, Tensor], wanted: set[str]) -> None:
        self._call, self._inputs, self._wanted = call, inputs, wanted
        self._a_turned, self._b_turned = (letter == "t" for letter in call.layout)
        self._a = inputs["a"].mT if self._a_turned else inputs["a"]
        self._weights = {
            name: b.mT if self._b_turned else b for name, b in self._parts("b").items()
        }
        self._widths = [weight.shape[-1] for weight in self._weights.values()]
        self._alpha = call.numbers.get("alpha", 1)
        self._scales = {name: self._whole(name) for name in ("column_scale",) if name in inputs}
        if "row_scale" in inputs:
            self._scales["row_scale"] = inputs["row_scale"][..., None]
        self._found: dict[str, Tensor] = {}

    def run(
        self, kept: Tensor | None, of_output: Tensor | None, of_pre_activation: Tensor | None = None
    ) -> dict[str, Tensor]:
        gradient = of_pre_activation
        if of_output is not None:
            self._found["residual"] = of_output
            through = self._through_activation(of_output, kept)
            gradient = through if gradient is None else gradient + through
        if gradient is not None:
            self._through_product(self._through_vectors(gradient).to(self._a.dtype))
        return self._found

    def _through_activation(self, gradient: Tensor, x: Tensor | None) -> Tensor:
        if not (activation := self._call.activation):
            return gradient
        if x is None:
            x = self._scaled(self._product) + (self._whole("bias") if "bias" in self._inputs else 0)
        return _BACKWARDS[activation](gradient, x.to(gradient.dtype))

    def _through_vectors(self, gradient: Tensor) -> Tensor:
        if self._wants("bias"):
            self._divide("bias", gradient)
        for name in filter(self._wants, self._scales):
            terms = self._scaled(gradient.to(self._scales[name].dtype) * self._product, but=name)
            if name == "row_scale":
                self._found[name] = terms.sum(-1)
            else:
                self._divide(name, terms)
        return self._scaled(gradient)

    def _through_product(self, gradient: Tensor) -> None:
        parts = dict(zip(self._weights, gradient.split(self._widths, -1), strict=True))
        for name in (name for name in parts if name in self._wanted):
            left, part = self._left, parts[name]
            if self._weights[name].dim() == 2:
                left, part = _as_matrix(left), _as_matrix(part)
            self._found[name] = self._multiply(
                *((part.mT, left) if self._b_turned else (left.mT, part))
            )
        if not self._wanted & {"a", "norm_weight"}:
            return
        terms = (self._times_transposed(parts[name], b) for name, b in self._weights.items())
        of_a = reduce(torch.add, terms)
        if "norm_weight" in self._inputs:
            of_a = self._through_norm(of_a)
        self._found["a"] = of_a.mT if self._a_turned else of_a

    def _through_norm(self, gradient: Tensor) -> Tensor:
        (unit, factor), weight = self._normalised, self._inputs["norm_weight"]
        gradient = gradient.to(unit.dtype)
        if "norm_weight" in self._wanted:
            self._found["norm_weight"] = (gradient * unit).sum_to_size(weight.shape)
        of_unit = gradient * weight
        return factor * (of_unit - unit * (of_unit * unit).mean(-1, keepdim=True))

    @cached_property
    def _normalised(self) -> tuple[Tensor, Tensor]:
        """A's rows with a mean square of 1, and their factors. Squares need float32 at least."""
        a = self._a.to(torch.promote_types(self._a.dtype, torch.float32))
        factor = (a.square().mean(-1, keepdim=True) + self._call.numbers["eps"]).rsqrt()
        return a * factor, factor

    @cached_property
    def _left(self) -> Tensor:
        if "norm_weight" not in self._inputs:
            return self._a
        return (self._normalised[0] * self._inputs["norm_weight"]).to(self._a.dtype)

    @cached_property
    def _product(self) -> Tensor:
        left, steps = self._left, self._call.steps
        may_overflow = left.dtype is torch.float16 and (self._scales or self._alpha != 1)
        if may_overflow or "float32_output" in steps:
            left = left.float()
        product = _joined([left @ weight.to(left.dtype) for weight in self._weights.values()])
        return product if self._alpha == 1 else self._alpha * product

    def _times_transposed(self, gradient: Tensor, weight: Tensor) -> Tensor:
        if self._a_turned:  # So that the result lies as A does.
            return self._multiply(weight, gradient.mT).mT
        rows = _as_matrix(gradient) if weight.dim() == 2 else gradient
        return self._multiply(rows, weight.mT).reshape(self._a.shape)

    def _multiply(self, left: Tensor, right: Tensor) -> Tensor:
        product = self._call.multiply(left, right)
        return product if self._alpha == 1 else self._alpha * product

    def _scaled(self, x: Tensor, but: str = "") -> Tensor:
        for name, scale in self._scales.items():
            x = x if name == but else x * scale
        return x

    def _parts(self, name: str) -> dict[str, Tensor]:
        return {part: self._inputs[part] for part in part_names(name) if part in self._inputs}

    def _wants(self, name: str) -> bool:
        return not self._wanted.isdisjoint(part_names(name))

    def _whole(self, name: str) -> Tensor:
        return _joined([*self._parts(name).values()])

    def _divide(self, name: str, terms: Tensor) -> None:
        """Sums over the rows, and gives each part of a vector its own columns."""
        sums = terms.sum_to_size(terms.shape[-1:]).split(self._widths)
        self._found.update(zip(part_names(name), sums, strict=False))


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


def _as_matrix(rows: Tensor) -> Tensor:
    return rows.flatten(0, -2) if rows.dim() > 1 else rows[None]
