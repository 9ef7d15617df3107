"""A team of threads takes one group. Its size follows the group's, so a kernel suits any K."""

from autotune import Config, Device, Launch, Plan, Problem, cdiv, require, select
from autotune.core.device import MAX_THREADS
from autotune.core.symbolic import Size, minimum

from ..launch_rules import can_start_early, require_block, require_powers_of_two
from .groups import BLOCK, groups_in_a_row, is_blockwise

WARP = 32
# With room for the last block's idle teams, and for a thread's last step along a row.
_MOST_INDICES = 2**31 - 2**20


def team_size(problem: Problem, config: Config) -> Size:
    """A few lanes for a block, and whole warps for a row."""
    per_thread: int = config["per_thread"]
    if is_blockwise(problem):
        return BLOCK // per_thread
    return minimum(cdiv(problem.shape[1], WARP * per_thread) * WARP, MAX_THREADS)


def plan_teams(entry: str, problem: Problem, config: Config, device: Device) -> Plan:
    """A block has as many teams as fit in `threads`, and at least one."""
    (m, k), threads, dtype = problem.shape, config["threads"], problem.dtype
    require_powers_of_two(threads, config["per_thread"])
    require(threads >= WARP, "a block has whole warps")
    require_block(threads)
    if is_blockwise(problem):
        require(BLOCK // WARP <= config["per_thread"] <= BLOCK, "1 to 32 lanes share a scale")
    groups, team = m * groups_in_a_row(problem), team_size(problem, config)
    require(groups <= _MOST_INDICES, "there would be too many scales")
    require(k <= _MOST_INDICES, "the rows are too long")
    teams = select(team < threads, threads // team, 1)
    arguments, early = ("input", "output", "scale", m, k), can_start_early(device)
    launch = Launch(entry, (cdiv(groups, teams),), (team, teams), arguments, starts_early=early)
    types = {"element": dtype.ctype, "header": dtype.header}
    return Plan([launch], {**types, "blockwise": is_blockwise(problem)})
