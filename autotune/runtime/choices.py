"""Winners, candidates and fallbacks, with plans that say which shapes and addresses they serve."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from autotune.codegen.source import make_recipe, render
from autotune.core.device import ALIGNMENT, Device
from autotune.core.errors import AutotuneError
from autotune.core.family import Family, make_plan
from autotune.core.operation import Operation, Signature
from autotune.core.plan import Config, Guard, IllegalConfigError, Plan, address, collecting_guards
from autotune.core.problem import Kind, Problem, describe_manner
from autotune.core.strides import dense_strides
from autotune.core.symbolic import Expr, Formula
from autotune.core.trial import Recipe
from autotune.store.tables import Record


@dataclass(frozen=True, eq=False)
class Choice:
    family: str
    config: Config
    recipe: Recipe
    plan: Plan
    """Its sizes and guards are expressions of the dimensions, batch, strides and addresses."""
    winner: Record | None = None
    """What it was tuned for. A candidate or a fallback has nothing."""
    stored_source: str | None = None
    estimate: Formula | None = None
    is_candidate: bool = False
    level: int = 0
    """Its family's."""

    @cached_property
    def source(self) -> str:
        return self.stored_source or render(self.recipe)

    @property
    def is_built_in(self) -> bool:
        return self.recipe.is_built_in

    def provenance(self, device: Device) -> str:
        if self.winner is None:
            return "the cost model's choice" if self.is_candidate else "a fallback"
        manner = describe_manner(*(self.winner[key] for key in ("layout", "batch", "epilogue")))
        card = "" if self.winner["device"] == device.name else f" on {self.winner['device']}"
        return f"the winner of {self.winner['shape']} {self.winner['dtype']}{manner}{card}"

    def guarded(self, guards: Iterable[Guard]) -> "Choice":
        return replace(self, plan=replace(self.plan, guards=(*guards, *self.plan.guards)))


def open_problem(operation: Operation, kind: Kind) -> Problem:
    return operation.symbolic(kind.problem([1] * len(operation.dims), 1 + kind.batched))


def trace(family: Family, config: Config, problem: Problem, device: Device) -> Choice | None:
    """For a problem whose dimensions are open. None if the config serves no such problem."""
    try:
        plan = make_plan(family, problem, config, device)
        with collecting_guards():  # The plan has them already.
            estimate = family.estimate(problem, config, device) if family.estimate else None
    except (IllegalConfigError, AutotuneError):  # The second: a user's plan cannot be traced.
        return None
    if any(isinstance(value, Expr) for value in plan.constants.values()):
        return None
    formula = None if estimate is None else Formula(estimate)
    recipe = make_recipe(family, config, plan)
    return Choice(family.name, config, recipe, plan, estimate=formula, level=family.level)


def repeats(traced: Plan, winner: Record, sizes: Mapping[str, int]) -> bool:
    """Whether, at the winner's own shape, a traced plan is the one that was verified."""
    if winner["stale"] or not traced.holds_for(defaultdict(int, sizes)):
        return False
    return traced.substituted(sizes, {}).launches_like(Plan.from_json(winner["plan"]))


def as_stored(winner: Record, source: str) -> Choice:
    recipe, plan = Recipe.from_json(winner["recipe"]), Plan.from_json(winner["plan"])
    return Choice(winner["family"], json.loads(winner["config"]), recipe, plan, winner, source)


def only_for(sizes: Mapping[str, int]) -> list[Guard]:
    reason = "it serves only the shape that it was verified on"
    return [Guard(Expr("==", (Expr(name), size)), reason) for name, size in sizes.items()]


def dense_unless_read(choice: Choice, signature: Signature) -> list[Guard]:
    """A kernel takes a tensor's strides only if it is given them, and the soak has tried that."""
    is_soaked = choice.is_built_in and not choice.stored_source
    return [
        Guard(Expr("==", (symbol, dense)), f"{tensor.name} must be dense")
        for tensor in signature.tensors
        if tensor.strides and not (is_soaked and choice.plan.reads(tensor.strides))
        for symbol, dense in zip(tensor.strides, dense_strides(tensor.shape), strict=True)
        if isinstance(symbol, Expr)
    ]


def aligned_as_verified(signature: Signature) -> list[Guard]:
    """Users' kernels may count on the alignment of an allocation without saying so."""
    return [
        Guard(
            Expr("==", (address(tensor.name) % ALIGNMENT, 0)),
            f"{tensor.name} must start on a multiple of {ALIGNMENT} bytes",
        )
        for tensor in signature.tensors
    ]
