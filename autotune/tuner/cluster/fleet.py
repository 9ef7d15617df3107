"""The cards that a run has, as workers come and go."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

from distributed import Client

from autotune.core.device import Device
from autotune.core.errors import AutotuneError, notify
from autotune.tuner.cluster import messages
from autotune.tuner.cluster.network import Link, Roster
from autotune.tuner.cluster.placement import Placement
from autotune.tuner.cluster.relay import PARTING_SECONDS


@dataclass(eq=False)
class Card:
    worker: str
    slot: int
    """Its place in `--device`."""
    name: str
    ready: messages.Ready | None = None
    is_occupied: bool = False


class Fleet:
    def __init__(
        self,
        client: Client,
        placement: Placement,
        briefing: messages.Briefing,
        deliver: Callable[[tuple[Card, messages.Report]], None],
    ) -> None:
        self._client, self._placement, self._briefing = client, placement, briefing
        self._deliver = deliver
        self._links: dict[Card, Link] = {}
        self._closing: list[tuple[str, Link]] = []
        self._refusals: dict[tuple[str, int], str] = {}
        self._workers, self._mustered_at = frozenset[str](), time.monotonic()
        self._models: dict[str, Device] = {}
        self._untold: list[str] = []
        self._is_telling = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for card in list(self._links):
            self._release(card)
        deadline = time.monotonic() + 2 * PARTING_SECONDS
        for worker, link in self._closing:
            if worker in self._workers:
                link.wait_until_closed(max(0.0, deadline - time.monotonic()))

    def __contains__(self, card: Card) -> bool:
        return card in self._links

    @property
    def ready(self) -> dict[Card, messages.Ready]:
        """Beside a GPU, a worker that fell back on the CPU device gets nothing."""
        cards = {card: card.ready for card in self._links if card.ready}
        gpus = {card: ready for card, ready in cards.items() if not ready.device.is_cpu}
        return cards if all(device.is_cpu for device in self._models.values()) else gpus

    @property
    def is_opening(self) -> bool:
        return any(not (card.ready or card.is_occupied) for card in self._links)

    def send(self, card: Card, message: messages.Order | messages.Interrupt) -> None:
        self._links[card].send(message)

    def muster(self, roster: Roster) -> Iterator[Card]:
        """Opens the cards of new workers, and yields those whose worker has left."""
        workers = self._workers = roster.workers
        self._mustered_at = time.monotonic()
        yield from [card for card in self._links if card.worker not in workers]
        self._refusals = {key: why for key, why in self._refusals.items() if key[0] in workers}
        taken = {(card.worker, card.slot) for card in self._links} | self._refusals.keys()
        for worker in sorted(workers):
            for slot, device in enumerate(self._placement.devices):
                if (worker, slot) not in taken:
                    self._open(worker, slot, device)

    def admit(self, card: Card, ready: messages.Ready) -> None:
        card.ready, model = ready, ready.device.name
        if ready.device.is_cpu and self._placement.devices == ["auto"]:
            self._untold.append(
                f"{card.name} has no NVIDIA driver. It tunes on the CPU device, whose times say "
                "nothing about a GPU, and only until a GPU joins."
            )
        if self._models and model not in self._models:
            self._untold.append(
                f"{card.name} is another model, {model}: a problem gets a winner only for the "
                "model that tunes it."
            )
        self._models[model] = ready.device
        self._tell()

    def put_on_hold(self, card: Card) -> None:
        card.is_occupied = True
        notify(f"{card.name} waits: another worker or run is timing on that card.")

    def drop(self, card: Card, reason: str) -> None:
        """A card that has worked is opened again if its worker is still there."""
        self._release(card)
        if card.ready:
            self._untold.append(f"Lost {card.name}: {reason}.")
        else:
            self._refusals[card.worker, card.slot] = f"{card.name}: {reason}"
            self._untold.append(f"Not using {card.name}: {reason}.")
        self._tell()

    def require_prospects(self) -> None:
        """Raises if every worker is refused, or any device of this machine."""
        if self._refusals and not (self._placement.scheduler and self._links):
            raise AutotuneError(f"cannot use {next(iter(self._refusals.values()))}")

    def announce(self) -> None:
        """Notices wait until tuning begins, since a refusal may yet become the run's one line."""
        self._is_telling = True
        self._tell()

    def why_idle(self) -> str:
        where = self._placement.scheduler or "this machine"
        if any(card.is_occupied and not card.ready for card in self._links):
            return f"another run has had the cards at {where}"
        if time.monotonic() - self._mustered_at > max(1.0, self._placement.wait / 2):
            return f"the scheduler at {where} has not answered"
        refusal = next(iter(self._refusals.values()), None)
        return f"there has been no usable worker at {where}" + (f" ({refusal})" if refusal else "")

    def _tell(self) -> None:
        while self._is_telling and self._untold:
            notify(self._untold.pop(0))

    def _open(self, worker: str, slot: int, device: str) -> None:
        name = device
        if self._placement.scheduler:
            name = f"worker {worker}" + f" ({device})" * (len(self._placement.devices) > 1)
        card = Card(worker, slot, name)

        def deliver(report: messages.Report) -> None:
            self._deliver((card, report))

        seat = f"{worker}/{slot}"
        self._links[card] = Link(self._client, worker, device, seat, self._briefing, deliver)

    def _release(self, card: Card) -> None:
        link = self._links.pop(card)
        link.close()
        self._closing.append((card.worker, link))
