"""An endless, seeded series of legal kernels on random problems."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from autotune.codegen.catalog import Tunable
from autotune.codegen.space import count_combinations
from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.core.family import Family, check_plan, make_plan
from autotune.core.plan import Config, IllegalConfigError
from autotune.core.problem import Problem
from autotune.core.strides import open_strides
from autotune.tuner.soak.problems import draw_problem, draw_shape

# Kernels share a problem's reference. They go on to other shapes as winners do, saving compiles.
_KERNELS_A_PROBLEM, _SHAPES_A_KIND = 8, 3
_CONFIG_TRIES, _PROBLEM_TRIES = 150, 200
# Past this, a space grows by parameters that only some problems may use.
_MOST_COMBINATIONS = 2**17


@dataclass(frozen=True)
class Draw:
    tunable: Tunable
    problem: Problem
    family: Family
    config: Config


class Draws:
    def __init__(self, tunables: Sequence[Tunable], device: Device, seed: int) -> None:
        self._device, self._random = device, Random(seed)
        self._families = [(tunable, family) for tunable in tunables for family in tunable.families]
        self._by_family, self._by_dtype = Counter[tuple[str, str]](), Counter[tuple[str, str]]()

    def __iter__(self) -> Iterator[Draw]:
        """The family that is furthest behind and the rarest type take turns to choose a kind."""
        while self._families:
            tunable, family = min(self._families, key=lambda pair: self._share(pair[1]))
            operation = tunable.operation
            if not (first := self._first_of_a_kind(tunable, family)):  # It needs another GPU.
                self._families.remove((tunable, family))
                continue
            yield from self._kind_of(tunable, first.problem, [first])
            dtype = min(operation.dtypes, key=lambda name: self._by_dtype[operation.name, name])
            problem = draw_problem(operation, [dtype], self._device, self._random)
            yield from self._kind_of(tunable, problem, [])
        raise AutotuneError(f"none of these families runs on {self._device.name}")

    def _share(self, family: Family) -> float:
        """The family with the least goes next. A larger space is due more draws."""
        due: float = _combinations(family) ** 0.25
        return self._by_family[family.operation, family.name] / due

    def _first_of_a_kind(self, tunable: Tunable, family: Family) -> Draw | None:
        operation = tunable.operation
        for _ in range(_PROBLEM_TRIES):
            problem = draw_problem(operation, operation.dtypes, self._device, self._random)
            if draw := self._draw(tunable, problem, family):
                return draw
        return None

    def _kind_of(self, tunable: Tunable, problem: Problem, earlier: list[Draw]) -> Iterator[Draw]:
        for _ in range(_SHAPES_A_KIND):
            again = (Draw(tunable, problem, draw.family, draw.config) for draw in earlier)
            draws = [self._count(draw) for draw in again if self._is_legal(draw)]
            families = list(tunable.families)
            while families and len(draws) < _KERNELS_A_PROBLEM:
                family = min(families, key=self._share)
                if (draw := self._draw(tunable, problem, family)) and draw not in draws:
                    draws.append(self._count(draw))
                else:
                    families.remove(family)
            yield from draws
            earlier = draws
            problem = draw_shape(tunable.operation, problem, self._device, self._random)

    def _draw(self, tunable: Tunable, problem: Problem, family: Family) -> Draw | None:
        # Of a large space, few combinations are legal.
        tries = max(_CONFIG_TRIES, math.isqrt(_combinations(family)))
        for attempt in range(2 * tries if family.defaults else tries):
            config = {name: self._random.choice(values) for name, values in family.space.items()}
            if attempt >= tries:  # Perhaps this problem may use only some of the later parameters.
                config |= {k: v for k, v in family.defaults.items() if self._random.random() < 0.75}
            if self._is_legal(draw := Draw(tunable, problem, family, config)):
                return draw
        return None

    def _is_legal(self, draw: Draw) -> bool:
        try:
            check_plan(draw.family, draw.problem, draw.config, self._device)
        except IllegalConfigError:
            return False
        return not draw.problem.strides or self._reads_strides(draw)

    def _reads_strides(self, draw: Draw) -> bool:
        problem = draw.problem
        symbols = {name: open_strides(name, problem.is_batched) for name in problem.strides}
        opened = replace(problem, strides=symbols)
        plan = make_plan(draw.family, opened, draw.config, self._device)
        return all(
            plan.reads(t.strides) for t in draw.tunable.operation.tensors(opened) if t.strides
        )

    def _count(self, draw: Draw) -> Draw:
        self._by_family[draw.problem.op, draw.family.name] += 1
        self._by_dtype[draw.problem.op, draw.problem.dtype.name] += 1
        return draw


def _combinations(family: Family) -> int:
    return min(count_combinations(family), _MOST_COMBINATIONS)
