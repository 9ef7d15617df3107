"""The process that holds one card for one run, and tunes the problems that it is sent.

It is a process of its own so that Ctrl-C reaches the tuner as it does in a local run, and so that
a user's modules never enter the Dask worker, which outlives the run.
"""

import contextlib
import os
import pickle
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from autotune.core.errors import AutotuneError
from autotune.core.trial import Finalist, Trial, Variant
from autotune.device.backends import resolve_device
from autotune.device.session import DeviceSession
from autotune.tuner.assignment import History
from autotune.tuner.cluster import messages
from autotune.tuner.cluster.cards import card_name, claim_card
from autotune.tuner.cluster.fingerprint import fingerprint
from autotune.tuner.cluster.mirror import Mirror
from autotune.tuner.cluster.relay import PARTING_SECONDS
from autotune.tuner.request import Job
from autotune.tuner.settings import Settings
from autotune.tuner.tuner import SearchResult, Tuner, check_session


class _Station:
    def __init__(self, connection: socket.socket, folder: Path) -> None:
        self._connection, self._folder = connection, folder
        self._mirror = Mirror(folder / "mirror")
        self._inbox, self._outbox = SimpleQueue[Any](), SimpleQueue[bytes]()
        self._is_tuning = self._is_interrupted = self._is_warm = False
        signal.signal(signal.SIGINT, self._on_interrupt)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        # Threads do the talking, so that Ctrl-C never cuts a message in two.
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        threading.Thread(target=self._speak, daemon=True).start()

    def tell(self, message: object) -> None:
        self._outbox.put(pickle.dumps(message))

    def run(self, device: str, seat: str) -> None:
        """Ends with SystemExit, when the run hangs up."""
        self.tell(fingerprint())
        try:
            self._serve(self._inbox.get(), resolve_device(device), seat)
        except Exception as error:
            self.tell(messages.Gone(self._reason(error)))
            self._listener.join()

    def _serve(self, briefing: messages.Briefing, device: str, seat: str) -> None:
        settings = briefing.settings
        self._mirror.unpack(briefing.parcel)
        tunables = [self._mirror.tunable(*asked) for asked in briefing.tunables]
        with self._claim(card_name(device, seat)), _open(device, settings) as session:
            check_session(session, settings)
            cores = frozenset(os.sched_getaffinity(0))
            self.tell(messages.Ready(session.device, socket.gethostname(), cores))
            while True:
                order: messages.Order = self._inbox.get()
                job = Job(tunables[order.tunable], order.problem)
                try:
                    self.tell(messages.Finished(self._tune(session, job, settings, order)))
                except AutotuneError as error:
                    with _open(device, settings):  # This raises if it is the card that has failed.
                        reason = self._reason(error)
                    self.tell(messages.Failed(reason))

    def _claim(self, card: str) -> socket.socket:
        if not (claim := claim_card(card)):
            self.tell(messages.Occupied())
        while not claim:
            time.sleep(0.5)
            claim = claim_card(card)
        return claim

    def _tune(
        self, session: DeviceSession, job: Job, settings: Settings, order: messages.Order
    ) -> SearchResult | None:
        deadline, turn = time.monotonic() + order.seconds_left, order.turn
        session.pool.resize(order.compilers)
        try:
            self._is_tuning = True
            if self._is_interrupted:
                return None
            if turn.share and not self._is_warm:
                session.begin(job.tunable, job.problem, settings.seed)
                session.make_ready()
                self._is_warm = True
                turn = replace(turn, share=max(0.0, min(turn.share, deadline - time.monotonic())))
            return Tuner(
                session, job, settings, turn, _Reporter(self, self._mirror, turn.history)
            ).run()
        except KeyboardInterrupt:
            return None
        finally:
            self._is_tuning = False

    def _on_interrupt(self, *_: object) -> None:
        self._is_interrupted = True
        if self._is_tuning:
            raise KeyboardInterrupt

    def _reason(self, error: Exception) -> str:
        text = str(error) if isinstance(error, AutotuneError) else repr(error)
        return self._mirror.original_text(text)

    def _listen(self) -> None:
        main = threading.main_thread().ident or 0
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            stream = self._connection.makefile("rb")
            while message := pickle.load(stream):
                if isinstance(message, messages.Interrupt):
                    signal.pthread_kill(main, signal.SIGINT)
                else:
                    self._inbox.put(message)
        signal.pthread_kill(main, signal.SIGTERM)
        time.sleep(PARTING_SECONDS)  # In case a user's code will not let go.
        _leave(self._folder)

    def _speak(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._connection.sendall(self._outbox.get())


class _Reporter:
    """The tuner's sink. What it sends names the user's files, not their copies."""

    def __init__(self, station: _Station, mirror: Mirror, history: History) -> None:
        self._tell, self._mirror = station.tell, mirror
        self._recipes = {t.variant.identity: t.variant.recipe.to_json() for t in history.trials}

    def trial(self, trial: Trial) -> None:
        self._tell(messages.Measured(self._mirror.original_trial(trial)))

    def moved(self, variant: Variant) -> None:
        original = self._mirror.original_variant(variant)
        if original.recipe.to_json() != self._recipes.get(variant.identity):
            self._tell(messages.Moved(original))

    def finals(self, finalists: Sequence[Finalist]) -> None:
        originals = [replace(f, trial=self._mirror.original_trial(f.trial)) for f in finalists]
        self._tell(messages.Decided(originals))

    def progress(self, fraction: float, measured: int, best_us: float | None) -> None:
        self._tell(messages.Advanced(fraction, measured, best_us))


def _open(device: str, settings: Settings) -> DeviceSession:
    return DeviceSession(device, settings.timeout, settings.compiler)


def _leave(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    descriptor, scratch, device_choice, seat_name = sys.argv[1:]
    with contextlib.suppress(SystemExit):
        station = _Station(socket.socket(fileno=int(descriptor)), Path(scratch))
        station.run(device_choice, seat_name)
    _leave(Path(scratch))
