"""16-byte loads, held in registers until the scale is known."""

from autotune import Config, Device, Family, Plan, Problem, address, require, select
from autotune.core.device import H100
from autotune.core.symbolic import Size

from ..launch_rules import template_beside
from .groups import group_length, groups_in_a_row, is_blockwise
from .teams import plan_teams, team_size

RUN = 8
"""The elements in 16 bytes."""
MOST_HELD = 64


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    require(RUN <= config["per_thread"] <= MOST_HELD, f"a thread holds {RUN} to {MOST_HELD} values")
    require(problem.shape[1] % RUN == 0, "rows must be a multiple of 16 bytes long")
    require(address("input") % 16 == 0, "the input must be aligned to 16 bytes")
    require(address("output") % RUN == 0, f"the output must be aligned to {RUN} bytes")
    return plan_teams("quantize_vectorized", problem, config, device)


# Rough figures, in picoseconds. They only need to rank the configs.
_START, _CONVERT_RUN, _MEMORY_LATENCY = 2_000_000, 30_000, 600_000
_RESIDENT_THREADS = 2048


def expected(problem: Problem, config: Config, device: Device) -> Size:
    """Few values for each thread end a small problem sooner. Many keep more loads in flight."""
    (m, k), team, held = problem.shape, team_size(problem, config), config["per_thread"] // RUN
    runs = (group_length(problem) + team * RUN - 1) // (team * RUN)
    read_twice = select(runs > held, runs - held, 0)
    threads = m * groups_in_a_row(problem) * team
    waiting = threads * _MEMORY_LATENCY // (device.sm_count * _RESIDENT_THREADS)
    moving = 3 * m * k * 1000 // round(device.peak_gb_per_s or H100.peak_gb_per_s or 1)
    own: Size = held * _CONVERT_RUN + read_twice * _MEMORY_LATENCY
    return _START + own + moving + waiting // 4


def candidates(problem: Problem) -> list[Config]:
    """With fewer than four lanes to a block of 128, stores would fill only half of a sector."""
    counts = (8, 16, 32) if is_blockwise(problem) else (8, 16, 32, 64)
    return [{"per_thread": count, "threads": 128} for count in counts]


VECTORIZED = Family(
    name="vectorized",
    operation="quantize",
    template=template_beside(__file__),
    plan=plan,
    space={"per_thread": [8, 16, 32, 64], "threads": [32, 64, 128, 256, 512]},
    starts=[{"per_thread": count, "threads": 128} for count in (32, 16, 8, 64)],
    level=1,
    estimate=expected,
    candidates=candidates,
    fallbacks=[{"per_thread": 32, "threads": 128}],
)
