"""What one problem's search is given, and how much of its space that leaves time to list."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.codegen.space_sample import Sample
from autotune.core.family import Family
from autotune.core.plan import Config
from autotune.core.trial import Prior, Trial, Variant
from autotune.search.priors import best_of
from autotune.tuner.settings import Settings

# Combinations to draw from each family, so that listing takes under a tenth of a problem's time.
_DRAWS_PER_SECOND, _DRAWS_PER_TRIAL, _LEAST_DRAWS = 500, 200, 200
# Outside a workload, the first families are listed whole for this much of the time.
_LISTING_SHARE = 1 / 8
_TRIALS_PER_SECOND = 20  # A smaller sample might run out before the time does.


@dataclass(frozen=True)
class History:
    """What earlier runs found for this problem on this device."""

    trials: Sequence[Trial] = ()
    finalists: Sequence[Trial] = ()
    winner: Trial | None = None
    hints: Sequence[tuple[str, Config]] = ()
    """Configs that won elsewhere."""
    priors: Sequence[Prior] = ()
    retimed_winners: Sequence[Variant] = ()
    """Those that serve but must be timed anew: stale, of the other timing, or now in a chain."""


@dataclass(frozen=True)
class Assignment:
    history: History
    in_workload: bool
    share: float | None
    """Its part of a workload's seconds."""
    spent_trials: int = 0
    """Those that this run measured on a card that it then lost."""

    def sample(self, families: Sequence[Family], settings: Settings) -> Sample | None:
        """How much of the space to list; None for all of it."""
        history, sizes, whole_seconds, least_new = self.history, [], 0.0, settings.trials or 1
        if self.in_workload and settings.trials:
            sizes.append(_DRAWS_PER_TRIAL * settings.trials)
        if self.share is not None:
            sizes.append(int(_DRAWS_PER_SECOND * self.share))
        elif settings.seconds and not sizes and settings.sampler != "exhaustive":
            sizes.append(int(_DRAWS_PER_SECOND * settings.seconds))
            whole_seconds = _LISTING_SHARE * settings.seconds
            least_new = settings.trials or math.ceil(_TRIALS_PER_SECOND * settings.seconds)
        if not sizes:
            return None
        measured = [(trial.variant.family, trial.variant.config) for trial in history.trials]
        seed = settings.seed + len(measured)  # Each resumed run draws other configs.
        names = {family.name for family in families}
        from_priors = [entry for prior in history.priors for entry in best_of(prior, names)]
        known = [*measured, *history.hints, *from_priors]
        return Sample(max(_LEAST_DRAWS, min(sizes)), seed, known, least_new, whole_seconds)
