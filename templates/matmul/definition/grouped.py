"""The matmul of a mixture of experts: each run of A's rows has a B of its own.

The batch counts the experts. Only B and the vectors along its columns have that axis.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from autotune import Problem
from autotune.core.input_cases import InputCase, Pattern
from autotune.core.symbolic import evaluate

from .input_steps import BLOCKWISE, GROUPED_MATMUL, OFFSETS
from .operands import step_tensors
from .operation import MATMUL, resample_scales
from .scales import A_SCALE, B_SCALE
from .steps import ROWWISE, STEPS

# A router is not perfectly balanced: the experts' shares spread by this much.
_IMBALANCE = 0.1


def _rows_and_experts(problem: Problem) -> tuple[int, int]:
    return evaluate(problem.shape[0], {}), evaluate(problem.batch, {})


def _ends(offsets: NDArray[Any], rows: int) -> NDArray[Any]:
    """What any offsets are taken to mean."""
    return np.maximum.accumulate(np.clip(offsets, 0, rows))


def reference(problem: Problem, **given: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """A plain matmul for each expert. Test data leaves no row past the last offset."""
    own = {"b", B_SCALE, *(tensor.name for tensor in step_tensors(problem, ["column"]))}
    plain, results = replace(problem, op=MATMUL.name, batch=1), []
    ends = _ends(given.pop(OFFSETS), len(given["a"]))

    def part(name: str, expert: int, rows: slice) -> NDArray[Any]:
        if name in own:
            return np.asarray(given[name][expert] if problem.is_batched else given[name])
        return given[name][:, rows] if name == A_SCALE else given[name][rows]

    for expert, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        if end > start:
            parts = {name: part(name, expert, slice(start, end)) for name in given}
            results.append(MATMUL.reference(plain, **parts))
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def inputs(problem: Problem, random: Generator) -> dict[str, NDArray[Any]]:
    rows, experts = _rows_and_experts(problem)
    shares = random.lognormal(0, _IMBALANCE, experts)
    counts = random.multinomial(rows, shares / shares.sum())
    return {**MATMUL.inputs(problem, random), OFFSETS: counts.cumsum()}


def resample(
    problem: Problem, indices: Mapping[str, NDArray[Any]], read: Callable[[str], NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    offsets = np.searchsorted(indices["m"], read(OFFSETS))
    return {**resample_scales(problem, indices, read), OFFSETS: offsets}


def edge_cases(problem: Problem) -> list[InputCase]:
    (rows, experts), random = _rows_and_experts(problem), np.random.default_rng(0)
    few_in_use = random.dirichlet(np.full(experts, 0.2))
    few_in_use[[0, -1]] *= experts <= 2
    disorder = np.linspace(-0.2, 1.2, experts) * rows + random.normal(
        0, 2 * rows / experts, experts
    )
    disorder[[0, -1, experts * 3 // 4]] = -(2**31), -1, 2**31 - 1
    offsets = {
        "very uneven groups, some of them empty": (
            random.multinomial(rows, few_in_use / few_in_use.sum()).cumsum()
        ),
        "one expert with every row": rows * (np.arange(experts) >= experts // 2),
        "offsets out of order and out of range": disorder.clip(-(2**31), 2**31 - 1),
    }
    allowed = MATMUL.tolerance(problem)
    usual = InputCase("", Pattern.NORMAL, allowed, exponents=allowed.exponents)
    return [
        *MATMUL.edge_cases(problem),
        *(
            replace(usual, description=description, supply=partial(dict, {OFFSETS: ends}))
            for description, ends in offsets.items()
        ),
    ]


GROUPED = replace(
    MATMUL,
    name=GROUPED_MATMUL,
    dtypes=("bfloat16", "float16", "float8_e4m3", "float32"),
    layouts=("nn", "nt"),
    reference=reference,
    inputs=inputs,
    resample=resample,
    own_edge_cases=edge_cases,
    peers=(),  # cuBLAS wants the groups' sizes on the host.
    epilogue_steps=(BLOCKWISE, *(group for group in STEPS if ROWWISE not in group)),
    numbered_steps={},
    chained_steps=(),
    with_steps=None,
)
