"""A problem's stored trials, as a run or a bench in one of the two timings must see them."""

from dataclasses import replace

from autotune.codegen.catalog import built_in_family, default_timing
from autotune.codegen.source import make_variant
from autotune.core.device import Device
from autotune.core.plan import Config
from autotune.core.problem import Problem
from autotune.core.trial import APART, CHAINED, WRONG, Recipe, Trial, Variant, config_key
from autotune.store.database import Database, StoredTrial
from autotune.store.results import Results, Selection


class StoredTrials:
    def __init__(
        self, database: Database, results: Results, problem: Problem, device: Device, timing: str
    ) -> None:
        self._results, self._problem, self._device = results, problem, device
        self._selection = Selection.of(problem, device, timing)

        def read(kind: str) -> list[StoredTrial]:
            ids = results.problem_ids(replace(self._selection, timing=kind))
            return [stored for id in ids for stored in database.trials(id)]

        own, other = read(timing), read(CHAINED if timing == APART else APART)
        self.trials = _with_wrong_ones(own, other)
        """Those of this timing, and those that were found wrong in the other."""
        self.finalists = [stored.trial for stored in own if stored.is_final]
        self.timed_otherwise = [stored.trial for stored in other]

    def own_winner(self) -> tuple[Trial | None, Variant | None]:
        """This timing's winner: its trial if that is fresh, or today's variant if it is stale."""
        if not (variants := [trial.variant for trial in self.finalists]):
            return None, None
        best = self._results.winner_among(self._selection, variants)
        for row in best[~best["retired"]].itertuples():
            winner = next(t for t in self.finalists if t.variant.identity == row.variant_hash)
            return (None, self._renewed(winner.variant)) if row.stale else (winner, None)
        return None, None

    def other_timings_winner(self) -> Variant | None:
        """The one that serves now, if finals in this timing would replace it."""
        timing = self._selection.timing
        is_default = timing == default_timing(self._problem.op, self._problem.epilogue)
        if not (is_default and self.timed_otherwise):
            return None
        variants = {t.variant.identity: t.variant for t in (*self.finalists, *self.timed_otherwise)}
        best = self._results.winner_among(replace(self._selection, timing=None), variants.values())
        for row in best[~best["retired"] & (best["timing"] != timing)].itertuples():
            winner = variants[str(row.variant_hash)]
            return self._renewed(winner) if row.stale else winner
        return None

    def _renewed(self, stale: Variant) -> Variant:
        return self.renewed(stale.family, stale.config, stale.recipe)

    def renewed(self, name: str, config: Config, recipe: Recipe) -> Variant:
        """What a stale result's config generates today."""
        family = built_in_family(self._problem.op, name, recipe)
        assert family, "only a built-in family's stale results serve"
        return make_variant(family, self._problem, family.completed(config), self._device)


def _with_wrong_ones(own: list[StoredTrial], other: list[StoredTrial]) -> list[Trial]:
    """A sanitizer's finding or a rare race would not show again, so it stands until a retry."""

    def key(stored: StoredTrial) -> tuple[str, str]:
        return stored.trial.variant.family, config_key(stored.trial.variant.config)

    latest = {key(it): it.measured_at for it in sorted(own, key=lambda it: it.measured_at)}
    wrong = [
        it for it in other if it.trial.status in WRONG and it.measured_at >= latest.get(key(it), "")
    ]
    overruled = set(map(key, wrong))
    return [it.trial for it in own if key(it) not in overruled] + [it.trial for it in wrong]
