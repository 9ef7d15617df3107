"""The kernels that a program can run: chosen, compiled and loaded when they are first needed."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from autotune.backends.selection import toolchain_like
from autotune.compiling.pool import CompilePool
from autotune.core.device import Device
from autotune.core.errors import AutotuneError, NoResultError
from autotune.core.operation import Signature, Tensor
from autotune.core.plan import address
from autotune.core.problem import Kind, format_shape
from autotune.core.symbolic import evaluate
from autotune.core.trial import VariantError
from autotune.dispatch.choices import Choice
from autotune.dispatch.dispatcher import Decision, Dispatcher
from autotune.dispatch.library import Library
from autotune.runtime.arrays import Place
from autotune.runtime.invocation import forget_calls
from autotune.runtime.machines import Machine, default_place, machine_at
from autotune.store.database import Database, database_path
from autotune.store.results import ProblemKey, Results, Selection

_COMPILE_SECONDS = 600.0


class Launcher(Protocol):
    scratch: int
    """The bytes of workspace that its caller may provide."""

    def __call__(
        self, addresses: Sequence[int], scratch: int, stream: int, numbers: Mapping[str, float]
    ) -> None:
        """With a `scratch` of 0, it finds a workspace itself."""


@dataclass(frozen=True)
class _Stock:
    """One kind's kernels, read whole, so that no later call needs the database."""

    dispatcher: Dispatcher
    choices: Sequence[Choice]
    signature: Signature
    stored_signatures: Mapping[tuple[int, ...], Signature]


class Shelf:
    """For one operation, database and model of device."""

    def __init__(self, origin: str, db: str | os.PathLike[str] | None, device: Device) -> None:
        self.device = device
        self._origin, self._path, self._with_shipped = origin, database_path(db).resolve(), not db
        self._keys: list[ProblemKey] | None = None
        self._stocks: dict[Kind, _Stock] = {}
        self._binaries: dict[Choice, bytes] = {}
        self._lock = threading.RLock()

    def stored_problems(self) -> list[ProblemKey]:
        if self._keys is None:
            with Database(self._path, create=False) as database:
                self._keys = self._library(database).keys
        return self._keys

    def stock(self, kind: Kind) -> _Stock:
        with self._lock:
            if kind not in self._stocks:
                with Database(self._path, create=False) as database:
                    self._stocks[kind] = _read_stock(self._library(database), kind)
            return self._stocks[kind]

    def decide(self, kind: Kind, sizes: Sequence[int], addresses: Mapping[str, int]) -> Decision:
        dispatcher = self.stock(kind).dispatcher
        if decision := dispatcher.choose(sizes, addresses):
            return decision
        if aligned := dispatcher.choose(sizes, {}):
            values = dispatcher.values(sizes, addresses)
            unmet = (g for g in aligned.choice.plan.guards if not evaluate(g.condition, values))
            raise AutotuneError(next(unmet).reason)
        raise NoResultError(
            f"no stored kernel serves {format_shape(sizes[:-1])} of {kind} on "
            f"{self.device.name}; `autotune run` tunes a problem"
        )

    def tensors(self, kind: Kind, sizes: Sequence[int]) -> list[Tensor]:
        stock = self.stock(kind)
        named = stock.dispatcher.named(sizes)
        return [
            Tensor(t.name, [evaluate(size, named) for size in t.shape], t.dtype, t.role)
            for t in stock.stored_signatures.get(tuple(sizes), stock.signature).tensors
        ]

    def launcher(
        self, machine: Machine, kind: Kind, sizes: Sequence[int], addresses: Mapping[str, int]
    ) -> Launcher:
        """It takes the buffers in the order of `addresses`, at any that are aligned like these."""
        stock, choice = self.stock(kind), self.decide(kind, sizes, addresses).choice
        self.compile([choice])
        values = stock.dispatcher.named(sizes) | {address(n).op: at for n, at in addresses.items()}
        by_name = {tensor.name: tensor for tensor in self.tensors(kind, sizes)}
        tensors = [by_name[name] for name in addresses]
        plan = choice.plan.substituted(values, {})
        try:
            return machine.launcher(
                plan, self._binaries[choice], tensors, stock.signature.coefficients
            )
        except VariantError as failure:
            raise AutotuneError(f"cannot launch {choice.family}: {failure}") from None

    def compile(self, choices: Iterable[Choice]) -> None:
        """Each with the compiler that it was verified with, if that is installed."""
        with self._lock:
            batches: dict[str, list[Choice]] = {}
            for choice in (choice for choice in choices if choice not in self._binaries):
                verified_with = choice.winner["toolchain"] if choice.winner else ""
                batches.setdefault(verified_with.partition(" ")[0], []).append(choice)
            for verified_with, batch in batches.items():
                self._compile(batch, CompilePool(toolchain_like(verified_with, self.device)))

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

    def _library(self, database: Database) -> Library:
        results = Results(database, with_shipped=self._with_shipped)
        return Library(results, self._origin, self.device, Selection())


def _read_stock(library: Library, kind: Kind) -> _Stock:
    dispatcher = library.dispatcher(kind)
    winners = dispatcher.winners()
    return _Stock(
        dispatcher,
        [*(choice for _, choice in winners), *dispatcher.fallbacks()],
        library.signature(kind),
        {s.sizes: library.stored_signature(s.key) for s, choice in winners if choice.stored_source},
    )


class Shelves:
    """For one operation and database, wherever a caller's arrays turn out to be."""

    def __init__(self, origin: str, db: str | os.PathLike[str] | None) -> None:
        self._origin, self._db = origin, db
        self._by_device: dict[str, Shelf] = {}

    def at(self, place: Place) -> Shelf:
        device = machine_at(place).device
        known = self._by_device.get(device.name)
        return known or self._by_device.setdefault(
            device.name, Shelf(self._origin, self._db, device)
        )

    def at_default(self, device: str) -> Shelf:
        return self.at(default_place(device))

    def launcher(
        self, place: Place, kind: Kind, sizes: Sequence[int], addresses: Mapping[str, int]
    ) -> Launcher:
        return self.at(place).launcher(machine_at(place), kind, sizes, addresses)


_shared: dict[object, Shelves] = {}
on_forgetting: list[Callable[[], None]] = [_shared.clear, forget_calls]


def shared_shelves(op: str, db: str | os.PathLike[str] | None) -> Shelves:
    return _shared.setdefault((op, db and os.fspath(db)), Shelves(op, db))


def forget_results() -> None:
    """Later calls read the database anew."""
    for forget in on_forgetting:
        forget()
