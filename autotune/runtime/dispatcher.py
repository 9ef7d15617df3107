"""The rule that picks a kernel: a legal winner, or a fallback if none is near."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from autotune.core.distance import (
    FALLBACK_SIZE,
    FALLBACK_START,
    MAX_CANDIDATES,
    axes_of,
    distance,
    distance_penalty,
)
from autotune.core.plan import address
from autotune.core.problem import Kind
from autotune.core.symbolic import evaluate
from autotune.runtime.choices import Choice
from autotune.runtime.winner_index import TunedProblem, WinnerIndex

_FIRST_FETCH = MAX_CANDIDATES + 8


@dataclass(frozen=True)
class Decision:
    choice: Choice
    distance: float
    """1 for the winner of this very problem."""


class Dispatcher:
    """For one kind of problem on one device. It reads no more winners than it has to."""

    def __init__(self, index: WinnerIndex, kind: Kind) -> None:
        self._index, self._kind = index, kind
        self.signature = index.signature(kind)
        self.axes = axes_of(self.signature)
        self.fallback_sizes = (*[FALLBACK_SIZE] * (len(self.axes) - 1), 1)
        # Whoever names a family wants its kernels, however far off they were tuned.
        self.fallback_start = math.inf if index.family else FALLBACK_START
        self._problems = [p for p in index.tuned_problems(kind) if len(p.sizes) == len(self.axes)]
        self._fetched: dict[TunedProblem, Choice | None] = {}

    @cached_property
    def fallbacks(self) -> list[Choice]:
        return self._index.fallbacks(self._kind, self._index.device)

    def winners(self) -> list[tuple[TunedProblem, Choice]]:
        """In the order that breaks ties."""
        return list(self._choices(self._problems, len(self._problems)))

    def choose(self, sizes: Sequence[int], addresses: Mapping[str, int]) -> Decision | None:
        """`sizes` end with the batch. A buffer without an address is taken to be aligned."""
        values = self.values(sizes, addresses)
        distances = {
            s: distance(self.axes, sizes, s.sizes, s.kind_distance) for s in self._problems
        }
        winners = (
            Decision(choice, distances[tuned])
            for tuned, choice in self._choices(sorted(distances, key=distances.__getitem__))
            if choice.plan.holds_for(values)
        )
        candidates = list(itertools.islice(winners, 1))
        to_fallback = distance(self.axes, sizes, self.fallback_sizes, self.fallback_start)
        if not candidates or to_fallback < candidates[0].distance:
            legal = (choice for choice in self.fallbacks if choice.plan.holds_for(values))
            if fallback := next(legal, None):
                candidates.insert(0, Decision(fallback, to_fallback))
        if not candidates or candidates[0].distance == 1 or candidates[0].choice.estimate is None:
            return candidates[0] if candidates else None
        candidates += itertools.islice(winners, MAX_CANDIDATES - len(candidates))
        costs = {
            index: evaluate(candidate.choice.estimate, values)
            * distance_penalty(candidate.distance)
            for index, candidate in enumerate(candidates)
            if candidate.choice.estimate is not None
        }
        return candidates[min(costs, key=costs.__getitem__)]

    def values(self, sizes: Sequence[int], addresses: Mapping[str, int]) -> dict[str, int]:
        """What a plan's symbols stand for."""
        known = {address(name).op: at for name, at in addresses.items()}
        return defaultdict(int, known | self.named(sizes))

    def named(self, sizes: Sequence[int]) -> dict[str, int]:
        return {axis.name: size for axis, size in zip(self.axes, sizes, strict=True)}

    def _choices(
        self, problems: Sequence[TunedProblem], count: int = _FIRST_FETCH
    ) -> Iterator[tuple[TunedProblem, Choice]]:
        for index, tuned in enumerate(problems):
            if tuned not in self._fetched:
                wanted = [s for s in problems[index : index + count] if s not in self._fetched]
                self._fetched |= dict.fromkeys(wanted) | self._index.read_winners(
                    self._kind, wanted
                )
                count *= 8
            if choice := self._fetched[tuned]:
                yield tuned, choice
