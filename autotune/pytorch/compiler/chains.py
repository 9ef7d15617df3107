"""Which kernels run around each of a model's problems while it is tuned."""

from collections.abc import Mapping

from autotune.codegen.source import make_variant
from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.core.problem import Problem
from autotune.core.symbolic import evaluate
from autotune.core.trial import Variant
from autotune.runtime.kernel_cache import shared_cache
from autotune.tuner.chain import Chain
from autotune.tuner.recorder import Outcome

_MOST_ROWS = 256
"""With more, kernels fill the SMs and hardly overlap, so neighbours would only add noise."""


class Chains:
    def __init__(self, counts: Mapping[tuple[Problem, ...], int], device: Device) -> None:
        self._counts, self._device = counts, device
        self._serving: dict[Problem, Variant] = {}

    def of(self, problem: Problem) -> Chain | None:
        """The longest that it is part of, and of those the most frequent. It may be alone."""
        has_few_rows = evaluate(problem.shape[0], {}) <= _MOST_ROWS
        found = (chain for chain in self._counts if has_few_rows and problem in chain)
        chain = max(found, key=lambda each: (len(each), self._counts[each]), default=(problem,))
        try:
            self._serving |= {p: self._chosen_for(p) for p in chain if p not in self._serving}
        except AutotuneError:
            return None
        return Chain(chain, self._serving)

    def take_winner(self, outcome: Outcome) -> None:
        """Problems that are tuned later meet it as their neighbour."""
        for trial in outcome.trials:
            if trial.variant.identity in set(outcome.winner["variant_hash"]):
                self._serving[outcome.problem] = trial.variant

    def _chosen_for(self, problem: Problem) -> Variant:
        cache = shared_cache(problem.op, None)
        sizes = list(cache.tunable.operation.sizes(problem).values())
        choice = cache.kernels(self._device, problem.kind).decide(sizes, {}).choice
        if not choice.is_built_in:
            raise AutotuneError("a user's kernel serves it")
        [family] = [family for family in cache.tunable.families if family.name == choice.family]
        return make_variant(family, problem, family.completed(choice.config), self._device)
