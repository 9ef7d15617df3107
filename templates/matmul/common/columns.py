"""How tiles cover the columns of several weights, or of gates and ups, for `columns.j2`."""

from collections.abc import Sequence
from itertools import accumulate

from autotune import Config, Problem, cdiv, require
from autotune.core.operation import strides_of
from autotune.core.plan import Argument
from autotune.core.symbolic import Size

from ..definition.input_steps import widths_of
from ..definition.operands import is_gated, matrices, output, require_plain_operands, weights


def pairs_gates(problem: Problem, config: Config) -> bool:
    """Whether a thread has both sums of a gate. With split-K, only those of `add_slices` do."""
    return is_gated(problem) and not config.get("split_k")


def part_widths(problem: Problem) -> list[Size]:
    """Of each weight, or of the gates and of the ups."""
    return [problem.shape[1] // 2] * 2 if is_gated(problem) else widths_of(problem)


def require_whole_runs(problem: Problem, run: int) -> None:
    """No run of columns may lie in two parts."""
    if len(widths := part_widths(problem)) > 1:
        for width in widths:
            require(width % run == 0, f"each weight's columns must be a multiple of {run}")


def tiled_columns(problem: Problem, tile_width: int, paired: bool) -> Size:
    """The `n` that a kernel is given. Each weight begins a new tile."""
    require_plain_operands(problem)
    first, *others = widths_of(problem)
    if paired:
        return problem.shape[1] // 2
    if not others:
        return first
    return sum(cdiv(width, tile_width) for width in (first, *others)) * tile_width


def more_weights(problem: Problem) -> Sequence[Argument]:
    """A kernel's last argument, `MoreWeights`, if there is more than one weight."""
    _, *others = weights(problem)
    if not others:
        return ()
    members = (member for weight in others for member in (weight.name, *strides_of(weight)))
    return [(*members, *accumulate(widths_of(problem)))]


def arguments(problem: Problem, n: Size, *own: Argument) -> tuple[Argument, ...]:
    """Of a kernel without split-K. `n` is from `tiled_columns`."""
    (m, _, k), (a, _, c) = problem.shape, matrices(problem)
    strides = map(strides_of, (a, weights(problem)[0], c))
    return ("a", "b", output(problem), *strides, m, n, k, *own, *more_weights(problem))
