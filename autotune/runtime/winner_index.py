"""The kernels that the stored results offer for one operation on one device."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from autotune.codegen.catalog import (
    built_in_operations,
    family_of,
    is_family_file,
    load_tunable,
    user_steps_of,
)
from autotune.codegen.step_file import StepFile
from autotune.core.device import Device
from autotune.core.distance import OTHER_TRAIT, kind_distance
from autotune.core.errors import AutotuneError, NoResultError
from autotune.core.family import Family
from autotune.core.operation import Operation, Signature
from autotune.core.problem import Kind, parse_shape
from autotune.core.trial import config_key
from autotune.runtime import choices
from autotune.runtime.choices import Choice
from autotune.store.results import ProblemKey, Results, Selection
from autotune.store.tables import Record
from autotune.store.user_steps import why_unverified


@dataclass(frozen=True)
class TunedProblem:
    key: ProblemKey
    sizes: tuple[int, ...]
    """Along each axis."""
    kind_distance: int


class WinnerIndex:
    def __init__(self, results: Results, origin: str, device: Device, selection: Selection) -> None:
        """`origin` is an operation's name or a family file; `selection` may narrow the winners.

        Without its file, a user's operation is known only by what was stored of it.
        """
        self.device = device
        self.operation: Operation | None = None
        self._open_signature = cache(self._trace_signature)
        # Several kinds read the same problems, and many problems have the same winner.
        self._winners: dict[ProblemKey, Record | None] = {}
        self._generate = cache(self._generate_anew)
        self._wrong_sources = cache(self._read_wrong_sources)
        self._results, self._families = results, list[Family]()
        self._own_families: Sequence[Family] = ()
        self._steps: StepFile | None = None
        self.why_unverified = cache(self._check_steps)
        if is_family_file(origin) or origin in built_in_operations():
            tunable = load_tunable(origin)
            self.operation, self._families = tunable.operation, list(tunable.families)
            self._own_families, self._steps = tunable.families, tunable.steps
            if tunable.origin != origin and tunable.origin in built_in_operations():
                self._families += load_tunable(tunable.origin).families
        self.op = self.operation.name if self.operation else origin
        self.family = selection.family
        self._selection = Selection(
            op=self.op, shape=selection.shape, family=selection.family, timing=selection.timing
        )
        alike = {name for name, other in results.devices().items() if other.arch == device.arch}
        own = results.shipped_problems(replace(self._selection, device=device.name))
        keys = sorted({*results.problems(self._selection), *own})
        self.keys = [key for key in keys if key.device in alike and self.has_steps_of(key)]
        if self.operation is None:
            self.keys = self._without_replaced(self.keys)

    def _without_replaced(self, keys: list[ProblemKey]) -> list[ProblemKey]:
        """A problem that has only stale results may have been stored with other tensors."""
        winners = self._results.winners(self._selection, keys)
        fresh = set(map(ProblemKey.of, winners[~winners["stale"]].to_dict("records")))
        kinds = {key.kind for key in fresh}
        return [key for key in keys if key in fresh or key.kind not in kinds]

    def has_steps_of(self, key: ProblemKey) -> bool:
        at_hand = self._steps.names if self._steps else ()
        return all(step in at_hand for step in user_steps_of(key.op, key.epilogue))

    def _check_steps(self, kind: Kind) -> str | None:
        """With a reason, a user's step may not serve: then no kernel is offered for the kind."""
        return why_unverified(self._results, self._steps, kind, self.keys) if self._steps else None

    def signature(self, kind: Kind) -> Signature:
        """With open dimensions, if the operation is at hand and its tensors can be traced."""
        if opened := self._open_signature(kind):
            return opened
        for key in self.keys:
            if key.kind == kind:
                return self.stored_signature(key)
        raise NoResultError(f"no stored result for {kind}; `autotune run` tunes a problem")

    def _trace_signature(self, kind: Kind) -> Signature | None:
        if self.operation is None:
            return None
        try:
            return self.operation.signature(choices.open_problem(self.operation, kind))
        except AutotuneError:
            return None

    def stored_signature(self, key: ProblemKey) -> Signature:
        if self.operation:
            return self.operation.signature(key.kind.problem(parse_shape(key.shape), key.batch))
        if signature := self._results.signature(key):
            return signature
        raise AutotuneError(f"give the family file of {self.op}: its tensors were not stored")

    def tuned_problems(self, kind: Kind) -> list[TunedProblem]:
        """Those whose winners may serve this kind: one for each shape, smallest first."""
        if self.why_unverified(kind):
            return []
        operation, problems = self.operation, []
        flops = operation and operation.flops(kind.problem([1] * len(operation.dims), 1))
        timing = operation and operation.default_timing(kind.epilogue)
        quantizing = operation.quantizing_steps if operation else ()
        to_kind = partial(kind_distance, only_moves_bits=not flops, quantizing_steps=quantizing)
        for key in self.keys:
            if start := to_kind(kind, key.kind, other_card=key.device != self.device.name):
                if operation and operation.default_timing(key.epilogue) != timing:
                    start *= OTHER_TRAIT  # One of them was not tuned to overlap its neighbours.
                problems.append(TunedProblem(key, (*parse_shape(key.shape), key.batch), start))
        # Of the winners for one shape, that of the closest kind, with most of these steps, serves.
        steps = set(kind.epilogue.split("+"))

        def remoteness(tuned: TunedProblem) -> tuple[int, int, ProblemKey]:
            return tuned.kind_distance, -len(steps & {*tuned.key.epilogue.split("+")}), tuned.key

        closest = {s.sizes: s for s in sorted(problems, key=remoteness, reverse=True)}
        return [closest[sizes] for sizes in sorted(closest)]

    def fallbacks(self, kind: Kind, device: Device) -> list[Choice]:
        """From the most demanding to the one that serves every shape."""
        if self.operation is None or not self._open_signature(kind) or self.why_unverified(kind):
            return []
        problem = choices.open_problem(self.operation, kind)
        traced = [
            choices.trace(family, family.completed(config), problem, device)
            for family in self._families
            for config in family.fallbacks
        ]
        return [self._guarded(c, kind) for c in traced if c and not self._has_failed(c)]

    def candidates(self, kind: Kind) -> list[Choice]:
        """A family file gets no built-in ones, which would displace its own winners."""
        # Whoever names a shape wants few kernels.
        if self.operation is None or not self._open_signature(kind) or self._selection.shape:
            return []
        if self.why_unverified(kind):
            return []
        problem = choices.open_problem(self.operation, kind)
        traced = [
            choices.trace(family, family.completed(config), problem, self.device)
            for family in self._own_families
            if family.candidates and self.family in (None, family.name)
            for config in family.candidates(problem)
        ]
        return [
            self._guarded(replace(choice, is_candidate=True), kind)
            for choice in traced
            if choice and choice.estimate and not self._has_failed(choice)
        ]

    def retraced(self, choice: Choice, kind: Kind, device: Device) -> Choice | None:
        """The same kernel, planned for another device. None if its source would have to change."""
        if self.operation is None or choice.stored_source:
            return None
        problem = choices.open_problem(self.operation, kind)
        for family in (family for family in self._families if family.name == choice.family):
            traced = choices.trace(family, choice.config, problem, device)
            if traced and traced.recipe == choice.recipe:
                return self._guarded(replace(traced, winner=choice.winner), kind)
        return None

    def read_winners(
        self, kind: Kind, problems: Sequence[TunedProblem]
    ) -> dict[TunedProblem, Choice]:
        if unread := dict.fromkeys(
            tuned.key for tuned in problems if tuned.key not in self._winners
        ):
            read = self._results.winners(self._selection, among=unread).to_dict("records")
            self._winners |= unread | {ProblemKey.of(winner): winner for winner in read}
        found = {}
        for tuned in problems:
            if (winner := self._winners[tuned.key]) and (
                choice := self._choice(kind, tuned, winner)
            ):
                found[tuned] = self._guarded(choice, kind)
        # A kernel that has a coefficient's test value baked in is of no use to a program.
        needed = self.signature(kind).coefficients.keys()
        return {tuned: choice for tuned, choice in found.items() if needed <= choice.plan.names}

    def _choice(self, kind: Kind, tuned: TunedProblem, winner: Record) -> Choice | None:
        names = (*self.signature(kind).dims, "batch")
        sizes = dict(zip(names, tuned.sizes, strict=True))
        traced = self._traced(kind, winner, sizes)
        if traced and not self._has_failed(traced):
            return traced
        # A stored source may have another definition of a user's step than the one at hand.
        if tuned.key.kind != kind or winner["stale"] or user_steps_of(kind.op, kind.epilogue):
            return None
        stored = self._results.signature(tuned.key)
        if stored and stored.to_json() != self.stored_signature(tuned.key).to_json():
            return None  # The operation's tensors have changed since.
        source = self._results.source(winner["source_hash"], winner["recipe"])
        if source is None:
            return None
        return choices.as_stored(winner, source).guarded(choices.only_for(sizes))

    def _traced(self, kind: Kind, winner: Record, sizes: Mapping[str, int]) -> Choice | None:
        """A built-in family generates its winner anew. A user's must offer to, and be unchanged."""
        generated = self._generate(kind, winner["family"], winner["config"], winner["recipe"])
        if generated is None:
            return None
        family, choice = generated
        if not choice.is_built_in:
            same_kind = ProblemKey.of(winner).kind == kind
            dense = {**sizes, **self.signature(kind).stride_values(sizes)}
            if not (family.any_shape and same_kind and choices.repeats(choice.plan, winner, dense)):
                return None
            if not self._results.is_same_code(winner["source_hash"], choice.source):
                return None
        return replace(choice, winner=winner)

    def _generate_anew(
        self, kind: Kind, name: str, config: str, recipe: str
    ) -> tuple[Family, Choice] | None:
        stored = {"family": name, "config": config, "recipe": recipe}
        found = family_of(stored, self._families)
        if found is None or self.operation is None or not self._open_signature(kind):
            return None
        problem = choices.open_problem(self.operation, kind)
        choice = choices.trace(*found, problem, self.device)
        return (found[0], choice) if choice else None

    def _has_failed(self, choice: Choice) -> bool:
        """A kernel that was wrong on any shape is trusted only where it has been verified."""
        failed = self._wrong_sources(choice.family).get(config_key(choice.config), ())
        return any(self._results.is_same_code(source_hash, choice.source) for source_hash in failed)

    def _read_wrong_sources(self, name: str) -> dict[str, list[str]]:
        """Their hashes, by today's config."""
        family, found = next(f for f in self._families if f.name == name), dict[str, list[str]]()
        for config, source_hash in self._results.wrong_sources(name):
            key = config_key(family.completed(json.loads(config)))
            found.setdefault(key, []).append(source_hash)
        return found

    def _guarded(self, choice: Choice, kind: Kind) -> Choice:
        """With the conditions that its plan takes for granted."""
        signature = self.signature(kind)
        aligned = [] if choice.is_built_in else choices.aligned_as_verified(signature)
        return choice.guarded([*aligned, *choices.dense_unless_read(choice, signature)])
