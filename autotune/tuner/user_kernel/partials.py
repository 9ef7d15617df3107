"""`--partial`: outputs that a kernel leaves in parts, for a second launch to combine."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from autotune.codegen.constants import parse_sizes
from autotune.codegen.cuda_file.finishers import BUILT_IN, finishing_launch
from autotune.codegen.expressions import Expression, Scope
from autotune.core.errors import AutotuneError, suggestion, unknown
from autotune.core.operation import Tensor
from autotune.core.plan import Launch, is_cpp_name, require

_FORM = re.compile(r"\s*(\w+)\s*=\s*([\w:]+)\s*\((.+)\)\s*")


@dataclass(frozen=True)
class Partial:
    output: str
    function: str
    count: Expression

    @property
    def workspace(self) -> str:
        return f"{self.output} parts"  # No tensor that --args can name has a space.

    def check(
        self, tensors: Mapping[str, Tensor], passed: Collection[str], words: Collection[str]
    ) -> None:
        """`passed` has the names in `--args`, and `words` those in the file."""
        outputs = [name for name, tensor in tensors.items() if not tensor.is_read]
        if self.output in tensors and self.output not in outputs:
            raise AutotuneError(f"--partial: {self.output} is an input, so it cannot be in parts")
        if self.output not in outputs:
            raise AutotuneError(f"--partial: {unknown('output', self.output, outputs)}")
        if self.output not in passed:
            raise AutotuneError(f"--partial: --args must have {self.output} where the parts go")
        if self.function not in BUILT_IN and self.function.rpartition(":")[2] not in words:
            raise AutotuneError(
                f"--partial: {self.function} is not sum, min, max or a function of the file"
                + suggestion(self.function, [*BUILT_IN, *words])
            )

    def finish(self, index: int, tensor: Tensor, scope: Scope) -> tuple[Launch, int]:
        """The second launch, and the workspace's bytes."""
        count = self.count.integer(scope)
        require(count > 0, f"--partial gives {self.output} no parts")
        launch = finishing_launch(index, self.workspace, self.output, count, tensor.count)
        return launch, count * tensor.nbytes


def parse_partials(texts: Sequence[str]) -> list[Partial]:
    partials: dict[str, Partial] = {}
    for text in texts:
        if not ((given := _FORM.fullmatch(text)) and is_cpp_name(given[2])):
            raise AutotuneError(
                f"bad --partial {text!r}: give OUTPUT=FUNCTION(PARTS), as total=sum(BLOCKS)"
            )
        if given[1] in partials:
            raise AutotuneError(f"--partial names {given[1]} twice")
        [count] = parse_sizes("--partial", given[3], most=1)
        partials[given[1]] = Partial(given[1], given[2], count)
    return list(partials.values())
