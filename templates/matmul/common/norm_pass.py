"""RMSNorm as a first kernel, for the families that do not take it inside their own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from autotune import Config, Device, Launch, Plan, Problem, address, require, select
from autotune.core.operation import strides_of
from autotune.core.plan import Scalar, TensorMap, collecting_guards
from autotune.core.symbolic import evaluate, symbols_in

from ...launch_rules import can_start_early, count_tiles
from ..definition.input_steps import EPS, NORM_WEIGHT, RMS_NORM, has_norm, without
from ..definition.operands import is_k_major, matrices

NORMED = "normed"
"""The workspace that stands in for A. It is dense, and in A's layout."""

_THREADS, _LANES_M, _WORKSPACE_ALIGNMENT = 256, 4, 16


def after_norm_pass(
    plan: Callable[[Problem, Config, Device], Plan],
    problem: Problem,
    config: Config,
    device: Device,
) -> Plan:
    """A family's `plan`, after any norm. Its template ends by including `norm_pass.j2`."""
    if not has_norm(problem):
        return plan(problem, config, device)
    strides = {name: given for name, given in problem.strides.items() if name != "a"}
    with collecting_guards() as guards:
        product = plan(replace(without(problem, RMS_NORM), strides=strides), config, device)
    for guard in guards:
        if symbols_in(guard.condition) == {address("a").op}:
            holds = evaluate(guard.condition, {address("a").op: _WORKSPACE_ALIGNMENT})
            require(bool(holds), guard.reason)
        else:
            require(guard.condition, guard.reason)

    norm = plan_norm(problem, device)
    steps = [
        replace(step, args=_reading_normed(step.args)) if isinstance(step, Launch) else step
        for step in product.steps
    ]
    return replace(
        product,
        steps=[*norm.steps, *steps],
        constants={**product.constants, **norm.constants},
        workspaces={**norm.workspaces, **product.workspaces},
    )


def plan_norm(problem: Problem, device: Device) -> Plan:
    """The kernel in `norm_pass.j2` alone."""
    (m, _, k), a = problem.shape, matrices(problem)[0]
    k_major, run = is_k_major(problem)[0], 16 // problem.dtype.size
    # A short row needs only one warp.
    team = select(k <= 4 * 32 * run, 32, _THREADS) if k_major else _THREADS
    rows = _THREADS // team if k_major else _LANES_M * run
    grid = (count_tiles(1, m, 1, rows, problem.batch),)
    arguments = ("a", NORM_WEIGHT, NORMED, strides_of(a), m, k, EPS)
    early = can_start_early(device)
    launch = Launch("normalise_rows", grid, (team, _THREADS // team), arguments, starts_early=early)
    constants: dict[str, Scalar] = {
        "norm_pass": True,
        "norm_element": problem.dtype.ctype,
        "norm_k_major": k_major,
        "norm_threads": _THREADS,
        "norm_lanes_m": 1 if k_major else _LANES_M,
    }
    return Plan([launch], constants, {NORMED: problem.batch * m * k * problem.dtype.size})


def _reading_normed(argument: Any) -> Any:
    match argument:
        case str("a"):
            return NORMED
        case TensorMap(buffer="a"):
            return replace(argument, buffer=NORMED)
        case list() | tuple():
            return tuple(map(_reading_normed, argument))
    return argument
