"""The rule that picks a kernel: a legal winner, or a fallback if none is near."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from autotune.core.nearness import FALLBACK_SIZE, RIVALS, Axis, distance, handicap
from autotune.core.plan import address
from autotune.core.symbolic import evaluate
from autotune.dispatch.choices import Choice
from autotune.store.results import ProblemKey

_FIRST_FETCH = RIVALS + 8


@dataclass(frozen=True)
class Site:
    """A problem that has been tuned."""

    key: ProblemKey
    sizes: tuple[int, ...]
    """Along each axis."""
    kinship: int


@dataclass(frozen=True)
class Decision:
    choice: Choice
    distance: float
    """1 for the winner of this very problem."""


class Dispatcher:
    """For one kind of problem on one device. It reads no more winners than it has to."""

    def __init__(
        self,
        axes: Sequence[Axis],
        sites: Sequence[Site],
        fetch: Callable[[Sequence[Site]], Mapping[Site, Choice]],
        fallbacks: Callable[[], Sequence[Choice]],
        fallback_start: float,
    ) -> None:
        self.axes = axes
        self.fallbacks = fallbacks
        self.fallback_sizes = (*[FALLBACK_SIZE] * (len(axes) - 1), 1)
        self.fallback_start = fallback_start
        self._sites = sites
        self._fetch = fetch
        self._fetched: dict[Site, Choice | None] = {}

    def winners(self) -> list[tuple[Site, Choice]]:
        """In the order that breaks ties."""
        return list(self._choices(self._sites, len(self._sites)))

    def choose(self, sizes: Sequence[int], addresses: Mapping[str, int]) -> Decision | None:
        """`sizes` end with the batch. A buffer without an address is taken to be aligned."""
        values = self.values(sizes, addresses)
        distances = {s: distance(self.axes, sizes, s.sizes, s.kinship) for s in self._sites}
        winners = (
            Decision(choice, distances[site])
            for site, choice in self._choices(sorted(distances, key=distances.__getitem__))
            if choice.plan.holds_for(values)
        )
        rivals = list(itertools.islice(winners, 1))
        to_fallback = distance(self.axes, sizes, self.fallback_sizes, self.fallback_start)
        if not rivals or to_fallback < rivals[0].distance:
            legal = (choice for choice in self.fallbacks() if choice.plan.holds_for(values))
            if fallback := next(legal, None):
                rivals.insert(0, Decision(fallback, to_fallback))
        if not rivals or rivals[0].distance == 1 or rivals[0].choice.estimate is None:
            return rivals[0] if rivals else None
        rivals += itertools.islice(winners, RIVALS - len(rivals))
        costs = {
            index: evaluate(rival.choice.estimate, values) * handicap(rival.distance)
            for index, rival in enumerate(rivals)
            if rival.choice.estimate is not None
        }
        return rivals[min(costs, key=costs.__getitem__)]

    def values(self, sizes: Sequence[int], addresses: Mapping[str, int]) -> dict[str, int]:
        """What a plan's symbols stand for."""
        known = {address(name).op: at for name, at in addresses.items()}
        return defaultdict(int, known | self.named(sizes))

    def named(self, sizes: Sequence[int]) -> dict[str, int]:
        return {axis.name: size for axis, size in zip(self.axes, sizes, strict=True)}

    def _choices(
        self, sites: Sequence[Site], count: int = _FIRST_FETCH
    ) -> Iterator[tuple[Site, Choice]]:
        for index, site in enumerate(sites):
            if site not in self._fetched:
                wanted = [s for s in sites[index : index + count] if s not in self._fetched]
                self._fetched |= dict.fromkeys(wanted) | dict(self._fetch(wanted))
                count *= 8
            if choice := self._fetched[site]:
                yield site, choice
