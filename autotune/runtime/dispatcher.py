"""The rule that picks a kernel from the legal winners, candidates and fallbacks."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from autotune.core.distance import (
    FALLBACK_SIZE,
    FALLBACK_START,
    MAX_WINNERS,
    NEAR_DISTANCE,
    axes_of,
    distance,
    distance_penalty,
    winner_discount,
)
from autotune.core.plan import address
from autotune.core.problem import Kind
from autotune.core.strides import ALL_DENSE, Strides
from autotune.runtime.choices import Choice
from autotune.runtime.winner_index import TunedProblem, WinnerIndex

_FIRST_FETCH = MAX_WINNERS + 8


@dataclass(frozen=True)
class Decision:
    choice: Choice
    distance: float
    """1 for the winner of this very problem, and infinite for a candidate."""
    displaced: "Decision | None" = None
    """The nearest winner, if it competed with candidates and is expected to be slower."""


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

    @cached_property
    def candidates(self) -> list[Choice]:
        return self._index.candidates(self._kind)

    def winners(self) -> list[tuple[TunedProblem, Choice]]:
        """In the order that breaks ties."""
        return list(self._choices(self._problems, len(self._problems)))

    def choose(
        self,
        sizes: Sequence[int],
        addresses: Mapping[str, int],
        strides: Mapping[str, Strides] = ALL_DENSE,
    ) -> Decision | None:
        """`sizes` end with the batch. A buffer without an address is taken to be aligned."""
        values = self.values(sizes, addresses, strides)
        distances = {
            s: distance(self.axes, sizes, s.sizes, s.kind_distance) for s in self._problems
        }
        winners = (
            Decision(choice, distances[tuned])
            for tuned, choice in self._choices(sorted(distances, key=distances.__getitem__))
            if choice.plan.holds_for(values)
        )
        nearest = next(winners, None)
        if nearest and nearest.distance == 1:
            return nearest
        if nearest and nearest.distance < NEAR_DISTANCE and nearest.choice.estimate is None:
            return nearest
        leading = [nearest] if nearest else []
        if candidates := [
            Decision(c, math.inf) for c in self.candidates if c.plan.holds_for(values)
        ]:
            leading += itertools.islice(winners, MAX_WINNERS - 1)
            best = _fastest([*leading, *candidates], values, winner_discount)
            if nearest and best is not nearest and nearest.choice.estimate is not None:
                return Decision(best.choice, best.distance, nearest)
            return best
        to_fallback = distance(self.axes, sizes, self.fallback_sizes, self.fallback_start)
        if not nearest or to_fallback < nearest.distance:
            legal = (choice for choice in self.fallbacks if choice.plan.holds_for(values))
            if fallback := next(legal, None):
                leading.insert(0, Decision(fallback, to_fallback))
        if not leading or leading[0].choice.estimate is None:
            return leading[0] if leading else None
        leading += itertools.islice(winners, MAX_WINNERS - len(leading))
        return _fastest(leading, values, distance_penalty)

    def values(
        self,
        sizes: Sequence[int],
        addresses: Mapping[str, int],
        strides: Mapping[str, Strides] = ALL_DENSE,
    ) -> dict[str, int]:
        """What a plan's symbols stand for."""
        known = {address(name).op: at for name, at in addresses.items()}
        named = self.named(sizes)
        return defaultdict(int, known | named | self.signature.stride_values(named, strides))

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


def _fastest(
    decisions: Iterable[Decision], values: Mapping[str, int], weight: Callable[[float], float]
) -> Decision:
    """Of those that have an estimate. The first wins a tie."""
    timed = [
        (d.choice.estimate(values) * weight(d.distance), d) for d in decisions if d.choice.estimate
    ]
    return min(timed, key=lambda pair: pair[0])[1]
