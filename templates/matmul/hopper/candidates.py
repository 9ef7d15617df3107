"""The configs that compete by estimate for shapes that nobody tuned.

`benchmarks/pick_candidates.py` prints the table. A config that a layout cannot take drops out.
"""

from collections.abc import Callable, Iterator, Sequence

from autotune import Config, Problem

from ..definition.input_steps import BLOCKWISE, has_norm, is_blockwise, is_constant, scales_along_k
from ..definition.operands import is_gated
from ..definition.steps import RESIDUAL
from .pipeline.epilogue import can_stage_residual

COLUMNS = {
    "wgmma": ("block_m", "block_n", "consumers", "ping_pong"),
    "wgmma_one_tile": ("block_m", "block_n", "consumers", "cluster_k", "compact"),
    "wgmma_split_k": ("block_m", "block_n", "consumers", "team"),
    "wgmma_grouped": ("block_m", "block_n", "consumers", "ping_pong", "trim"),
}
# fmt: off
_TABLE: dict[tuple[str, str], list[tuple[int, ...]]] = {
    ("bfloat16", "wgmma"): [
        (48, 64, 2, 1), (80, 192, 2, 1), (88, 128, 2, 1), (96, 192, 2, 1), (96, 256, 2, 1),
        (112, 128, 2, 1), (112, 192, 2, 1), (120, 256, 2, 0), (128, 192, 2, 1), (128, 256, 2, 0),
        (144, 256, 2, 0), (152, 128, 2, 1), (160, 128, 2, 1), (168, 128, 2, 1), (168, 256, 2, 0),
        (176, 128, 2, 1), (176, 256, 2, 0), (184, 128, 2, 1), (192, 256, 2, 0), (224, 128, 2, 0),
        (256, 192, 2, 0),
    ],
    ("bfloat16", "wgmma_one_tile"): [
        (8, 64, 1, 1, 0), (24, 64, 1, 1, 1), (24, 64, 1, 3, 0), (24, 128, 1, 1, 1),
        (32, 64, 1, 4, 0), (40, 64, 1, 1, 1), (48, 64, 1, 1, 1), (48, 64, 1, 3, 0),
        (64, 32, 1, 8, 0), (64, 64, 1, 4, 0), (64, 80, 1, 1, 1), (64, 128, 1, 1, 1),
        (64, 192, 1, 1, 1), (72, 64, 1, 1, 1), (72, 128, 1, 1, 1), (80, 64, 1, 1, 1),
        (80, 128, 1, 1, 1), (96, 64, 1, 4, 0), (104, 128, 1, 1, 1), (112, 128, 1, 1, 1),
        (120, 128, 1, 1, 1), (128, 128, 1, 1, 1), (144, 128, 1, 1, 1), (160, 256, 2, 1, 1),
        (200, 128, 2, 1, 1),
    ],
    ("bfloat16", "wgmma_split_k"): [
        (8, 64, 1, 32), (64, 64, 1, 16), (64, 128, 1, 1), (80, 64, 1, 2), (96, 64, 1, 1),
        (96, 128, 1, 1), (112, 128, 1, 1), (128, 128, 2, 1), (192, 192, 3, 1), (192, 256, 2, 1),
    ],
    ("bfloat16", "wgmma_grouped"): [
        (16, 64, 1, 0, 0), (16, 128, 1, 0, 0), (48, 128, 2, 0, 0), (48, 128, 1, 0, 0),
        (96, 256, 2, 0, 1), (128, 256, 2, 0, 0), (144, 256, 2, 0, 0), (160, 128, 2, 1, 1),
        (160, 256, 2, 0, 1),
    ],
    ("float8_e4m3", "wgmma"): [
        (72, 128, 2, 0), (96, 256, 2, 0), (128, 208, 2, 0), (136, 256, 2, 0), (144, 128, 2, 0),
        (160, 128, 2, 0), (176, 128, 2, 0), (256, 128, 2, 0),
    ],
    ("float8_e4m3", "wgmma_one_tile"): [
        (8, 64, 1, 1, 0), (8, 128, 1, 1, 0), (16, 64, 1, 2, 0), (24, 64, 1, 1, 1),
        (32, 64, 1, 4, 0), (40, 64, 1, 1, 1), (40, 64, 1, 8, 0), (48, 128, 2, 1, 1),
        (56, 64, 1, 1, 1), (64, 64, 1, 2, 0), (64, 64, 1, 4, 0), (64, 128, 2, 1, 1),
        (72, 64, 1, 3, 0), (80, 128, 2, 1, 1), (80, 256, 2, 1, 1), (96, 128, 2, 1, 1),
        (128, 128, 2, 1, 1),
    ],
    ("float8_e4m3", "wgmma_split_k"): [
        (32, 64, 1, 32), (96, 64, 1, 4), (128, 96, 2, 2),
    ],
}
# Picked from timings of random shapes. The last column of `wgmma_one_tile` is `resident` here.
_FOR_SCALES: dict[tuple[str, str], list[tuple[int, ...]]] = {
    ("int4", "wgmma"): [
        (16, 128, 2, 0), (16, 192, 3, 0), (32, 128, 2, 0), (32, 192, 3, 0), (64, 128, 2, 0),
        (64, 192, 3, 0), (64, 256, 2, 0), (96, 192, 3, 0), (96, 256, 2, 0), (128, 128, 2, 0),
        (128, 192, 3, 0), (128, 256, 2, 0), (160, 128, 2, 0), (208, 128, 2, 0), (256, 128, 2, 0),
        (16, 128, 1, 0), (32, 256, 2, 0), (64, 128, 1, 0),
    ],
    ("int4", "wgmma_one_tile"): [
        (8, 64, 1, 1, 2), (8, 64, 1, 2, 2), (8, 64, 1, 4, 2), (16, 64, 1, 1, 2), (16, 64, 1, 2, 2),
        (16, 64, 1, 4, 2), (16, 128, 2, 2, 1), (32, 64, 1, 1, 2), (32, 64, 1, 2, 2),
        (32, 64, 1, 4, 2), (48, 64, 1, 2, 1), (48, 128, 2, 1, 1), (64, 64, 1, 1, 1),
        (64, 64, 1, 2, 1), (64, 128, 2, 2, 1), (128, 64, 1, 1, 1), (128, 128, 2, 2, 1),
    ],
    (BLOCKWISE, "wgmma"): [
        (16, 128, 2, 0), (32, 128, 2, 0), (64, 128, 1, 0), (128, 64, 2, 0), (128, 96, 2, 0),
        (128, 128, 2, 0), (128, 160, 2, 0), (128, 192, 2, 0), (256, 128, 2, 0), (16, 128, 1, 0),
    ],
    (BLOCKWISE, "wgmma_one_tile"): [
        (8, 64, 1, 1, 2), (8, 64, 1, 2, 2), (16, 64, 1, 1, 2), (16, 64, 1, 2, 2), (16, 64, 1, 4, 2),
        (32, 64, 1, 1, 2), (32, 64, 1, 2, 2), (32, 64, 1, 4, 2), (64, 64, 1, 1, 1),
        (64, 64, 1, 2, 1), (64, 96, 1, 1, 1), (128, 32, 2, 1, 1), (128, 64, 2, 1, 1),
    ],
    (BLOCKWISE, "wgmma_grouped"): [
        (16, 64, 1, 0, 0), (32, 128, 2, 0, 0), (32, 128, 1, 0, 0), (48, 128, 2, 0, 0),
        (128, 128, 2, 0, 0), (128, 192, 2, 0, 0),
    ],
}
# A norm and a residual want wide tiles that are not swapped, and a gate wants pairs of slices.
_FOR_FUSED_STEPS: dict[str, list[tuple[int, ...]]] = {
    "wgmma": [(16, 128, 1, 0), (32, 128, 1, 0), (128, 192, 2, 0), (128, 224, 2, 0)],
    "wgmma_one_tile": [
        (8, 64, 1, 2, 0), (16, 64, 1, 2, 0), (32, 64, 1, 2, 0), (64, 48, 1, 1, 1),
        (64, 64, 1, 2, 0), (64, 96, 1, 1, 1), (128, 64, 1, 2, 0), (128, 64, 2, 1, 1),
        (128, 96, 2, 1, 1), (128, 128, 2, 1, 1), (128, 192, 2, 1, 1), (128, 224, 2, 1, 1),
    ],
}
# fmt: on
_LISTED_AS = {"float16": "bfloat16"}


def candidates_of(family: str, make: Callable[..., Config]) -> Callable[[Problem], list[Config]]:
    """`make` fills in the parameters that have no column."""

    def candidates(problem: Problem) -> list[Config]:
        columns, rows = _listed_for(family, problem)
        configs = (make(**dict(zip(columns, row, strict=True))) for row in rows)
        return [suited for config in configs for suited in _suited(config, problem)]

    return candidates


def _listed_for(family: str, problem: Problem) -> tuple[Sequence[str], list[tuple[int, ...]]]:
    """The table's columns, and its rows."""
    if scales_along_k(problem):
        form = BLOCKWISE if is_blockwise(problem) else "int4"
        columns = ["resident" if name == "compact" else name for name in COLUMNS[family]]
        return columns, _FOR_SCALES.get((form, family), [])
    dtype = _LISTED_AS.get(problem.dtype.name, problem.dtype.name)
    rows = _TABLE.get((dtype, family), [])
    if rows and (has_norm(problem) or is_gated(problem) or RESIDUAL.name in problem.steps):
        rows = list(dict.fromkeys([*rows, *_FOR_FUSED_STEPS.get(family, [])]))
    return COLUMNS[family], rows


def _suited(config: Config, problem: Problem) -> Iterator[Config]:
    """With the parameters that the problem's steps allow."""
    if "staged_residual" in config and can_stage_residual(problem) and not config.get("ping_pong"):
        config = {**config, "staged_residual": 1}
    if not is_constant(problem):
        yield config
        return
    yield {**config, "early_start": 1}
    if "room" in config and config["consumers"] == 1 and config["block_m"] <= 64:
        yield {**config, "early_start": 1, "resident": 1, "room": 1, "release": 2}
