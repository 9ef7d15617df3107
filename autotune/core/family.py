"""A family of kernels: a template, a parameter space and a plan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from autotune.core.device import Device
from autotune.core.plan import Config, IllegalConfigError, Plan, Scalar, collecting_guards, require
from autotune.core.problem import Problem
from autotune.core.symbolic import Size
from autotune.core.trial import Recipe


@dataclass(frozen=True)
class Restriction:
    """A condition that cuts a space down while it is listed, before any plan is made."""

    text: str
    """What messages call it."""
    names: frozenset[str]
    """The parameters that it reads. `holds` may be given only those."""
    holds: Callable[[Problem, Config], bool]

    def allows(self, problem: Problem, config: Config) -> bool:
        """Dividing by zero rules a config out."""
        try:
            return bool(self.holds(problem, config))
        except (ZeroDivisionError, IllegalConfigError):
            return False


@dataclass(frozen=True)
class Family:
    name: str
    operation: str
    """The name of the operation that its kernels compute."""
    template: Path | str
    """A Jinja2 template of CUDA. In a user's file, the path may be relative to that file."""
    plan: Callable[[Problem, Config, Device], Plan]
    """Derives every size of the launch, and rules out illegal configs with `require()`."""
    space: Mapping[str, Sequence[Scalar]] = field(default_factory=dict)
    """The values to try for each parameter."""
    starts: Sequence[Config] = ()
    """Configs that are usually good; the search tries the legal ones first."""
    level: int = 0
    """Its place in the order from naive to fastest. Higher levels are tried sooner."""
    least_us: Callable[[Problem, Config, Device], float] | None = None
    """A time that a config cannot beat. The search leaves those that cannot win until last."""
    estimate: Callable[[Problem, Config, Device], Size | None] | None = None
    """A rough time in picoseconds, written like `plan`. It ranks kernels on untuned shapes, and
    the search tries the configs that it ranks best early."""
    any_shape: bool = False
    """Whether its kernels are right for every shape that `plan()` accepts, so that a winner may
    serve shapes that it was not verified on. The built-in families' are."""
    fallbacks: Sequence[Config] = ()
    """Configs that may serve, in this order, a shape that has no legal winner near it."""
    defaults: Config = field(default_factory=dict)
    """For each parameter that was added later, the value that earlier configs stood for."""
    candidates: Callable[[Problem], Sequence[Config]] | None = None
    """Configs that compete by `estimate` for any shape that has no winner of its own. It is given
    a problem whose dimensions are open."""
    restrictions: Sequence[Restriction] = ()
    """They limit what is tuned. Only `plan()` decides which other shapes a winner may serve."""

    def completed(self, config: Config) -> Config:
        return {**self.defaults, **config} if self.defaults else config

    def _recipe(self, config: Config, plan: Plan) -> Recipe:
        return Recipe(str(self.template), {**config, **plan.constants})


def make_plan(family: Family, problem: Problem, config: Config, device: Device) -> Plan:
    """The family's plan with its guards attached. Raises `IllegalConfigError`."""
    with collecting_guards() as guards:
        plan = family.plan(problem, config, device)
    return replace(plan, guards=(*plan.guards, *guards))


def check_plan(family: Family, problem: Problem, config: Config, device: Device) -> None:
    """Raises as `make_plan` does, in less time, and also for what a restriction rules out."""
    for restriction in family.restrictions:
        require(restriction.allows(problem, config), restriction.text)
    with collecting_guards():
        family.plan(problem, config, device)
