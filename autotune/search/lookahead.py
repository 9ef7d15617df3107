"""Decides when to compile another config, and which of the compiled ones to measure."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from autotune.core.family import Family
from autotune.core.plan import Config
from autotune.search.search import Search

# With this many compiled and waiting, it is the device that sets the pace.
_READY = 4


@dataclass(frozen=True)
class _Proposal:
    family: str
    config: Config
    is_optional: bool
    """A model's guess, which a better one may displace. The others are all measured."""


class Lookahead:
    """The proposals between the search and the device, in the tuner and in a replay alike.

    The device never waits for a better config than those that are ready. So where the compilers
    set the pace, all are measured. Where the device does, idle compilers buy it a choice.
    """

    def __init__(
        self,
        search: Search,
        start_compiling: Callable[[Family, Config], Future[bytes]],
        trials: float,
    ) -> None:
        self._search, self._start_compiling, self._trials_left = search, start_compiling, trials
        self._pending: dict[Future[bytes], _Proposal] = {}
        self._first: Future[bytes] | None = None

    @property
    def holds_first(self) -> bool:
        """Whether the first proposal, which is the most promising, has yet to be taken."""
        return self._first in self._pending

    def fill(self, compilers: int, *, is_urgent: bool = False) -> None:
        """With no `compilers` to keep busy, one config at a time. If urgent, however many wait."""
        while self._search.remaining and self._has_room(compilers, is_urgent):
            proposal = self._search.ask()
            assert proposal is not None, "some configs remain"
            family, config = proposal
            is_optional = self._first is not None and self._search.is_guess(family.name, config)
            binary = self._start_compiling(family, config)
            self._pending[binary] = _Proposal(family.name, config, is_optional)
            self._first = self._first or binary

    def take(self) -> Future[bytes] | None:
        """The binary to measure now, if one is ready."""
        ready = {binary: each for binary, each in self._pending.items() if binary.done()}
        chosen = next((binary for binary, each in ready.items() if not each.is_optional), None)
        if chosen is None and ready and self._spare_trials():
            # A compile error takes none of the device's time, and the model must hear of it.
            chosen = next((binary for binary in ready if binary.exception()), None)
            if chosen is None:
                guesses = [(each.family, each.config) for each in ready.values()]
                chosen = list(ready)[self._search.most_promising(guesses)]
        if chosen is not None:
            del self._pending[chosen]
            self._trials_left -= 1
        return chosen

    def awaited(self) -> list[Future[bytes]]:
        """Once any of these is done, there is a binary to take."""
        has_spare = self._spare_trials() > 0
        return [b for b, each in self._pending.items() if has_spare or not each.is_optional]

    def _spare_trials(self) -> float:
        return self._trials_left - sum(not each.is_optional for each in self._pending.values())

    def _has_room(self, compilers: int, is_urgent: bool) -> bool:
        pending = len(self._pending)
        if pending > compilers * 3 // 2:
            return False
        compiling = [each for binary, each in self._pending.items() if not binary.done()]
        if not self._search.is_guessing:
            return pending < self._trials_left and (is_urgent or pending - len(compiling) < _READY)
        # A guess that queues for a compiler misses the times that come meanwhile. One that is
        # behind as many as there are trials left would come too late.
        ahead = sum(each.is_optional for each in compiling)
        return len(compiling) <= compilers and ahead < self._spare_trials()
