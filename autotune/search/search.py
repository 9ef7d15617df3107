"""Chooses the next config to measure, and from which family."""

import math
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from autotune.codegen.space import Space
from autotune.core.family import Family
from autotune.core.plan import Config
from autotune.core.trial import Prior
from autotune.search.candidates import Candidates, Pick
from autotune.search.estimates import best_estimated
from autotune.search.priors import NEAR, best_of_priors, prior_times

if TYPE_CHECKING:
    from autotune.search.study import FamilyStudy

_FIRST_FROM_PRIORS = 4
# Once this many times are known, the starts that remain take turns with the model.
_TIMES_BEFORE_MODEL = 12
# A family twice as slow as the best gets 1/8 as many trials at first, and 1/256 once it is known.
_FIRST_EXPONENT, _LAST_EXPONENT, _TRIALS_PER_STEP = 3, 8, 8
_UNTIMED_WEIGHT = 0.2


class Search:
    """Proposes each legal config at most once, and learns from the times that it is told."""

    def __init__(
        self, spaces: Sequence[Space], sampler: str, seed: int, priors: Sequence[Prior] = ()
    ) -> None:
        self._sampler, self._priors = sampler, priors
        self._random = np.random.default_rng(seed)
        self._families = {space.family.name: Candidates(space) for space in spaces}
        self._studies: dict[str, FamilyStudy] = {}
        self._first: deque[Pick] = deque()
        """Tried whatever their bounds say, unlike the next two."""
        self._predicted: deque[Pick] = deque()
        """Those that the estimates or the priors rank best."""
        self._starts: deque[Pick] = deque()
        self._guesses: set[Pick] = set()
        self._asks = 0

    @property
    def remaining(self) -> int:
        return sum(candidates.remaining for candidates in self._families.values())

    @property
    def best_us(self) -> float | None:
        best = min(candidates.best_us for candidates in self._families.values())
        return best if best < math.inf else None

    @property
    def is_guessing(self) -> bool:
        """Whether the surrogate now has a say in `ask`, which then gains from each new time."""
        is_queued = self._first or self._predicted or (self._starts and not self._is_known)
        return self._sampler == "surrogate" and self._asks > 0 and not is_queued

    def is_guess(self, family: str, config: Config) -> bool:
        """Whether it was the surrogate that proposed it."""
        return self._locate(family, config) in self._guesses

    def most_promising(self, guesses: Sequence[tuple[str, Config]]) -> int:
        """The place of the one to measure first, given the times that came after it was asked."""
        picks = [pick for guess in guesses if (pick := self._locate(*guess))]
        to_beat = self.best_us or math.inf
        viable = [pick for pick in picks if pick[0].least_us[pick[1]] < to_beat] or picks
        candidates = self._draw_by_speed(list(dict.fromkeys(each for each, _ in viable)))
        indices = [index for each, index in viable if each is candidates]
        return picks.index((candidates, max(indices, key=self._study(candidates).promise)))

    def find(self, family: str, config: Config) -> tuple[Family, Config] | None:
        """The family and config as the space has them, if it does."""
        pick = self._locate(family, config)
        return pick and (pick[0].family, pick[0].configs[pick[1]])

    def try_first(self, configs: Sequence[tuple[str, Config]]) -> None:
        self._first.extendleft(filter(None, (self._locate(*entry) for entry in reversed(configs))))

    def ask(self) -> tuple[Family, Config] | None:
        if not self.remaining:
            return None
        if not self._asks:
            self._fill_queues()
        self._asks += 1
        candidates, index = self._from_queues() or self._from_sampler()
        candidates.take(index)
        return candidates.family, candidates.configs[index]

    def tell(self, family: str, config: Config, time_us: float | None) -> None:
        """`time_us` is None for a failure."""
        pick = self._locate(family, config)
        assert pick, "only configs of the space are measured"
        pick[0].record(pick[1], time_us)

    @property
    def _is_known(self) -> bool:
        return sum(len(each.times) for each in self._families.values()) >= _TIMES_BEFORE_MODEL

    def _locate(self, family: str, config: Config) -> Pick | None:
        candidates = self._families.get(family)
        index = candidates.index_of(config) if candidates else None
        return None if candidates is None or index is None else (candidates, index)

    def _fill_queues(self) -> None:
        """Not before the first ask, so that resumed trials take up none of the priors' places."""
        self._predicted.extend(best_estimated(self._families.values()))
        for pick, distance in best_of_priors(self._priors, self._families).items():
            is_first = distance <= NEAR and len(self._first) < _FIRST_FROM_PRIORS
            (self._first if is_first else self._predicted).append(pick)
        others = []
        for candidates in self._families.values():
            first, *rest = candidates.starts()
            # One config of every family, so that even a short run compares them all.
            self._first.append((candidates, first))
            others += [(candidates.least_us[i], n, (candidates, i)) for n, i in enumerate(rest)]
        self._starts.extend(pick for *_, pick in sorted(others, key=lambda entry: entry[:2]))

    def _from_queues(self) -> Pick | None:
        to_beat = self.best_us or math.inf
        pick = _next_in(self._first, math.inf) or _next_in(self._predicted, to_beat)
        if pick or self._sampler != "surrogate" or not self._is_known:
            return pick or _next_in(self._starts, to_beat)
        if self._asks % 2 and (pick := _next_in(self._starts, to_beat)):
            # A start tends to beat its family's other configs, but a slow family's can wait.
            if self._random.random() < math.sqrt(_family_weight(pick[0], to_beat)):
                return pick
            self._starts.append(pick)
        return None

    def _from_sampler(self) -> Pick:
        families = [candidates for candidates in self._families.values() if candidates.remaining]
        if self._sampler == "exhaustive":
            return families[0], int(families[0].untried.argmax())
        if self._sampler == "random":
            candidates = self._draw(families, [candidates.remaining for candidates in families])
            return candidates, int(self._random.choice(np.flatnonzero(candidates.untried)))
        to_beat = self.best_us or math.inf
        viable = [candidates for candidates in families if candidates.might_beat(to_beat).any()]
        if not viable:
            viable, to_beat = families, math.inf
        candidates = self._draw_by_speed(viable)
        pick = candidates, self._study(candidates).suggest(to_beat)
        if self._sampler == "surrogate":
            self._guesses.add(pick)
        return pick

    def _draw_by_speed(self, families: Sequence[Candidates]) -> Candidates:
        best_us = min(candidates.best_us for candidates in families)
        return self._draw(families, [_family_weight(each, best_us) for each in families])

    def _draw(self, families: Sequence[Candidates], weights: Sequence[float]) -> Candidates:
        return families[self._random.choice(len(families), p=np.divide(weights, sum(weights)))]

    def _study(self, candidates: Candidates) -> "FamilyStudy":
        from autotune.search.study import FamilyStudy  # Optuna would delay the first trials.

        name = candidates.family.name
        if name not in self._studies:
            priors = prior_times(self._priors, candidates)
            self._studies[name] = FamilyStudy(candidates, self._sampler, self._random, priors)
        return self._studies[name]


def _next_in(queue: deque[Pick], to_beat_us: float) -> Pick | None:
    while queue:
        candidates, index = queue.popleft()
        if candidates.untried[index] and candidates.least_us[index] < to_beat_us:
            return candidates, index
    return None


def _family_weight(candidates: Candidates, best_us: float) -> float:
    """The more trials a family has had, the less likely it is to close a gap."""
    steps = len(candidates.times) / _TRIALS_PER_STEP
    if candidates.best_us == math.inf:
        return _UNTIMED_WEIGHT / (1 + steps) ** 2
    return math.pow(best_us / candidates.best_us, min(_FIRST_EXPONENT + steps, _LAST_EXPONENT))
