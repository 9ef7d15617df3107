"""The kernels that a program can run: chosen, compiled and loaded when they are first needed."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from autotune.codegen.catalog import Tunable, is_family_file, load_tunable
from autotune.core.device import Device
from autotune.core.errors import AutotuneError, NoResultError
from autotune.core.operation import Tensor
from autotune.core.problem import Kind, format_shape
from autotune.core.strides import ALL_DENSE, Strides
from autotune.core.symbolic import evaluate
from autotune.core.trial import VariantError
from autotune.device.backends import toolchain_like
from autotune.device.compile_pool import CompilePool
from autotune.runtime.choices import Choice
from autotune.runtime.dispatcher import Decision, Dispatcher
from autotune.runtime.linear_arguments import GROUPED
from autotune.runtime.targets import Launcher, Target
from autotune.runtime.winner_index import WinnerIndex
from autotune.store.database import Database, database_path
from autotune.store.results import ProblemKey, Results, Selection

_COMPILE_SECONDS = 600.0


class Kernels:
    """Those of one kind of problem on one device, read whole: no later call needs the database."""

    def __init__(self, index: WinnerIndex, kind: Kind) -> None:
        if reason := index.why_unverified(kind):
            raise NoResultError(reason)
        self._kind, self._device = kind, index.device
        self.dispatcher = Dispatcher(index, kind)
        winners = self.dispatcher.winners()
        untuned = [*self.dispatcher.candidates, *self.dispatcher.fallbacks]
        self.choices = [*(choice for _, choice in winners), *untuned]
        self._stored_signatures = {
            tuned.sizes: index.stored_signature(tuned.key)
            for tuned, choice in winners
            if choice.stored_source
        }

    def as_if_dense(
        self, sizes: Sequence[int], addresses: Mapping[str, int], strides: Mapping[str, Strides]
    ) -> Decision | None:
        """What dense copies of the tensors with strides would get, if it takes them as they are."""
        others = {name: at for name, at in addresses.items() if name not in strides}
        decision = self.dispatcher.choose(sizes, others)
        values = self.dispatcher.values(sizes, addresses, strides)
        return decision if decision and decision.choice.plan.holds_for(values) else None

    def decide(
        self,
        sizes: Sequence[int],
        addresses: Mapping[str, int],
        strides: Mapping[str, Strides] = ALL_DENSE,
    ) -> Decision:
        """Raises, with the reason, if no kernel serves."""
        if strides and (decision := self.as_if_dense(sizes, addresses, strides)):
            return decision
        if decision := self.dispatcher.choose(sizes, addresses, strides):
            return decision
        if aligned := self.dispatcher.choose(sizes, {}):
            values = self.dispatcher.values(sizes, addresses, strides)
            unmet = (g for g in aligned.choice.plan.guards if not evaluate(g.condition, values))
            raise AutotuneError(next(unmet).reason)
        raise NoResultError(
            f"no stored kernel serves {format_shape(sizes[:-1])} of {self._kind} on "
            f"{self._device.name}; `autotune run` tunes a problem"
        )

    def tensors(self, sizes: Sequence[int]) -> list[Tensor]:
        named = self.dispatcher.named(sizes)
        return [
            replace(t, shape=[evaluate(size, named) for size in t.shape], strides=None)
            for t in self._stored_signatures.get(tuple(sizes), self.dispatcher.signature).tensors
        ]


class KernelCache:
    """For one operation and database, on whichever devices a program's arrays turn out to be."""

    def __init__(self, origin: str, db: str | os.PathLike[str] | None) -> None:
        self._origin = str(Path(origin).resolve()) if is_family_file(origin) else origin
        self._path, self._with_shipped = database_path(db).resolve(), not db
        self._problems: dict[str, list[ProblemKey]] = {}
        self._kernels: dict[tuple[str, Kind], Kernels] = {}
        self._binaries: dict[Choice, bytes] = {}
        self._lock = threading.RLock()

    @cached_property
    def tunable(self) -> Tunable:
        return load_tunable(self._origin)

    def launcher(
        self,
        target: Target,
        kind: Kind,
        sizes: Sequence[int],
        addresses: Mapping[str, int],
        strides: Mapping[str, Strides],
    ) -> Launcher:
        """It takes the buffers in the order of `addresses`, at any that are aligned like these."""
        kernels = self.kernels(target.device, kind)
        choice = kernels.decide(sizes, addresses, strides).choice
        self.compile(target.device, [choice])
        plan = choice.plan.substituted(
            dict(kernels.dispatcher.values(sizes, addresses, strides)), {}
        )
        by_name = {tensor.name: tensor for tensor in kernels.tensors(sizes)}
        tensors = [replace(by_name[name], strides=strides.get(name)) for name in addresses]
        if kind.op == GROUPED:  # A launcher that copies must keep the rows past the last offset.
            tensors = [replace(t, role="inout") if t.is_written else t for t in tensors]
        coefficients = kernels.dispatcher.signature.coefficients
        try:
            return target.launcher(plan, self._binaries[choice], tensors, coefficients)
        except VariantError as failure:
            raise AutotuneError(f"cannot launch {choice.family}: {failure}") from None

    def kernels(self, device: Device, kind: Kind) -> Kernels:
        with self._lock:
            if (device.name, kind) not in self._kernels:
                with self._winner_index(device) as index:
                    self._kernels[device.name, kind] = Kernels(index, kind)
            return self._kernels[device.name, kind]

    def stored_problems(self, device: Device) -> list[ProblemKey]:
        if device.name not in self._problems:
            with self._winner_index(device) as index:
                self._problems[device.name] = index.keys
        return self._problems[device.name]

    def compile(self, device: Device, choices: Iterable[Choice]) -> None:
        """Each with the compiler that it was verified with, if that is installed."""
        with self._lock:
            batches: dict[str, list[Choice]] = {}
            for choice in (choice for choice in choices if choice not in self._binaries):
                verified_with = choice.winner["toolchain"] if choice.winner else ""
                batches.setdefault(verified_with.partition(" ")[0], []).append(choice)
            for verified_with, batch in batches.items():
                self._compile(batch, CompilePool(toolchain_like(verified_with, device)))

    def _compile(self, choices: Sequence[Choice], pool: CompilePool) -> None:
        try:
            submit = cache(lambda source, entries: pool.submit(source, entries, _COMPILE_SECONDS))
            futures = {choice: submit(choice.source, choice.plan.entries) for choice in choices}
            for choice, future in futures.items():
                self._binaries[choice] = future.result()
        except VariantError as failure:
            raise AutotuneError(f"cannot compile {choice.family}: {failure}") from None
        finally:
            pool.close()

    @contextmanager
    def _winner_index(self, device: Device) -> Iterator[WinnerIndex]:
        with Database(self._path, create=False) as database:
            results = Results(database, with_shipped=self._with_shipped)
            yield WinnerIndex(results, self._origin, device, Selection())


_shared: dict[tuple[str, object], KernelCache] = {}
_generation = object()


def shared_cache(op: str, db: str | os.PathLike[str] | None) -> KernelCache:
    """The one that every call but `load` uses."""
    key = (op, db and os.fspath(db))
    return _shared.get(key) or _shared.setdefault(key, KernelCache(op, db))


def drop_shared_caches() -> None:
    global _generation
    _shared.clear()
    _generation = object()


def generation() -> object:
    """Another object whenever the shared caches have been dropped, and in every process."""
    return _generation
