"""Matrices with only a few rows or columns, where a square tile would be nearly empty."""

from autotune import Config, Device, Family, Plan, Problem, require

from ..launch_rules import config_factory, count_tiles, require_block, template_beside
from .words import CHUNK_BYTES, plan_chunked

MAX_CHANNELS = 32


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    few, threads = config["few"], config["threads"]
    require(few in ("rows", "cols"), "few is rows or cols")
    channels, length = problem.shape if few == "rows" else problem.shape[::-1]
    chunk = CHUNK_BYTES // problem.dtype.size if config["aligned"] else 1
    chunks = threads * config["moves"]
    require(channels <= min(MAX_CHANNELS, chunks // 8), f"the matrix has too many {few}")
    require(length % chunk == 0, "the long side must be a multiple of 16 bytes long")
    require_block(threads, static_shared=chunks * 3 // 2 * chunk * problem.dtype.size)

    groups = chunks // 8 // channels * 8
    blocks = count_tiles(1, length // chunk, 1, groups, problem.batch)
    return plan_chunked("transpose_narrow", problem, device, blocks, threads, groups, chunk=chunk)


TILING = {"threads": [128, 256, 512], "moves": [1, 2, 3, 4, 8, 16], "aligned": [0, 1]}
_tiling = config_factory(TILING, aligned=1)

NARROW = Family(
    name="narrow",
    operation="transpose",
    template=template_beside(__file__),
    plan=plan,
    space={**TILING, "few": ["rows", "cols"]},
    starts=[
        {**tiling, "few": few}
        for tiling in [
            _tiling(threads=256, moves=2),
            _tiling(threads=256, moves=3),
            _tiling(threads=256, moves=1),
            _tiling(threads=128, moves=4),
            _tiling(threads=256, moves=8, aligned=0),
        ]
        for few in ("rows", "cols")
    ],
    level=3,
)
