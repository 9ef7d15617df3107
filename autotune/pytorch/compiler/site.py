"""A site: products with the steps around them, as one launch could compute them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from torch.fx import Node

from autotune.codegen.catalog import built_in_operations
from autotune.core.problem import Problem
from autotune.pytorch.compiler.nodes import static, value_of
from autotune.pytorch.compiler.norms import Norm
from autotune.pytorch.compiler.products import Product
from autotune.pytorch.gain import dtype_name
from autotune.runtime.linear_arguments import CONSTANT_WEIGHT, GROUPED, PRE_ACTIVATION, RMS_NORM
from autotune.runtime.scales import BLOCKWISE

_PATH_PREFIX = re.compile(r"^L\[.*?\](\[.*?\])*\.?(_orig_mod\.)?")


@dataclass(frozen=True)
class Site:
    products: tuple[Product, ...]
    """A gate and its up, several that share their input, or one."""
    results: tuple[Node, ...]
    """The nodes that the output replaces. Those of several products divide its columns."""
    activation: str | None = None
    keeps_input: bool = False
    """Whether the activation's input is a second result."""
    row_scale: Node | None = None
    residual: Node | None = None
    is_widened: bool = False
    """Whether the output is float32, from 16-bit inputs."""
    norm: Norm | None = None
    follows: Node | None = None
    """The first product of the site whose result is its input."""
    is_constant: bool = False
    feeds_norm: bool = False
    """Whether its output goes into an RMSNorm that the next site can take."""
    refusal: str = ""

    @property
    def first(self) -> Product:
        return self.products[0]

    @property
    def x(self) -> Node:
        return self.norm.x if self.norm else self.first.left

    @property
    def is_batched(self) -> bool:
        return self.first.is_ordinary and bool(value_of(self.first.node).dim() == 3)

    @property
    def has_whole_weight(self) -> bool:
        """Whether a gate and its up stay one weight. Scales and experts do not divide so easily."""
        return not self.first.is_ordinary and self.first.columns is not None

    @property
    def has_float32_output(self) -> bool:
        return self.is_widened or self.first.input_dtype.itemsize < 4 == self.first.dtype.itemsize

    @property
    def is_plain(self) -> bool:
        """Whether it replaces one call of PyTorch's, and nothing around it."""
        return self.results == (self.first.node,) and not (self.norm or self.residual)

    @property
    def has_way_back(self) -> bool:
        """Whether `F.linear` or `bmm` could stand in for it, at sizes where it is the slower."""
        return self.is_plain and self.first.is_ordinary

    @property
    def name(self) -> str:
        """Those of the modules that its products come from."""
        return ", ".join(dict.fromkeys(_name_of(product.node) for product in self.products))

    def problem(self, left_shape: Sequence[int], right_shape: Sequence[int]) -> Problem:
        """For operands of the first product that have these shapes."""
        (m, k), batch, first = left_shape[-2:], right_shape[:-2], self.first
        has_several = len(self.products) > 1 and not self.has_whole_weight
        widths = [int(p.width) for p in self.products] if has_several else right_shape[-1:]
        scaling = first.scales.step if first.scales else ""
        steps = {
            scaling: scaling,
            "row_scale": self.row_scale,
            CONSTANT_WEIGHT: self.is_constant,
            "_".join(map(str, ["weights", *widths])): len(widths) > 1,
            RMS_NORM: self.norm,
            "bias": first.bias,
            PRE_ACTIVATION: self.keeps_input,
            self.activation or "": self.activation,
            "residual": self.residual,
            "float32_output": self.has_float32_output,
        }
        layout = ("n" if self.norm else layout_letter(first.left)) + layout_letter(first.right)
        if first.is_grouped or scaling == BLOCKWISE:  # The call copies what lies otherwise.
            layout = "n" + (layout[1] if first.is_grouped else "t")
        shape, epilogue = (m, sum(widths), k), [step for step in steps if steps[step]]
        operation = built_in_operations()[GROUPED if first.is_grouped else "matmul"]
        dtype = dtype_name(first.input_dtype)
        return operation.problem(shape, dtype, layout, math.prod(batch), epilogue)


def layout_letter(operand: Node) -> str:
    *_, down, across = value_of(operand).stride()
    is_one_row = static(value_of(operand).shape[-2]) == 1
    return "t" if static(down) == 1 and static(across) != 1 and not is_one_row else "n"


def _name_of(node: Node) -> str:
    for key, suffix in (("nn_module_stack", ""), ("fwd_nn_module_stack", " (backward)")):
        for path, _ in reversed(node.meta.get(key, {}).values()):
            if name := _PATH_PREFIX.sub("", path):
                return name + suffix
    return str(node.name)
