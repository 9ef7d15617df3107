"""A worker's child process: it holds one device for one run, and tunes the problems it is sent."""

import os
import pickle
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from autotune.core.errors import AutotuneError
from autotune.core.trial import Finalist, Trial, Variant
from autotune.device.backends import resolve_device
from autotune.device.child import answer_early
from autotune.device.session import DeviceSession
from autotune.tuner.assignment import History
from autotune.tuner.cluster import messages
from autotune.tuner.cluster.device_lock import lock_device
from autotune.tuner.cluster.file_copies import FileCopies
from autotune.tuner.request import Job
from autotune.tuner.tuner import Tuner, begin_job, check_session


class DeviceTuner:
    def __init__(self) -> None:
        self._copies = FileCopies(Path(tempfile.mkdtemp()))
        self._sender = ThreadPoolExecutor(1)  # So that Ctrl-C never cuts an event in two.
        self._is_tuning = self._is_interrupted = self._is_warm = False
        self._held = ExitStack()
        signal.signal(signal.SIGINT, self._on_interrupt)

    def open(self, device: str, slot: str, arguments: bytes) -> tuple[bool, bytes]:
        return self._result_of(lambda: self._open(device, slot, pickle.loads(arguments)))

    def tune(self, arguments: bytes) -> tuple[bool, bytes]:
        return self._result_of(lambda: self._tune(pickle.loads(arguments)))

    def close(self) -> None:
        self._held.close()

    def _open(self, device: str, slot: str, run: messages.OpenArguments) -> messages.Opened:
        self._device, self._settings = resolve_device(device), run.settings
        self._copies.write(run.files)
        self._tunables = {id_: self._copies.tunable(*asked) for id_, asked in run.requests.items()}
        lock = lock_device(self._device, slot, lambda: self._send(messages.Waiting()))
        self._held.enter_context(lock)
        self._session = self._held.enter_context(self._new_session())
        check_session(self._session, run.settings)
        cores = frozenset(os.sched_getaffinity(0))
        return messages.Opened(self._session.device, socket.gethostname(), cores)

    def _tune(self, task: messages.TuneArguments) -> messages.TuneResult:
        session, assignment = self._session, task.assignment
        deadline = time.monotonic() + task.seconds_left
        job = Job(self._tunables[task.tunable_id], task.problem)
        session.pool.resize(task.compilers)
        try:
            self._is_tuning = True
            if self._is_interrupted:
                return None
            if assignment.share and not self._is_warm:
                # Compiling what verifies every problem must not use up the first one's share.
                begin_job(session, job, self._settings)
                session.make_ready()
                self._is_warm, left = True, max(0.0, deadline - time.monotonic())
                assignment = replace(assignment, share=min(assignment.share, left))
            sink = _EventSink(self._send, self._copies, assignment.history)
            return Tuner(session, job, self._settings, assignment, sink).run()
        except KeyboardInterrupt:
            return None
        except AutotuneError as error:
            self._is_tuning = False
            with self._new_session():  # This raises if it is the device that has failed.
                return AutotuneError(self._copies.original_text(str(error)))
        finally:
            self._is_tuning = False

    def _result_of(self, work: Callable[[], messages.Event]) -> tuple[bool, bytes]:
        try:
            result = work()
        except Exception as error:
            self.close()  # The client may open the device again at once.
            reason = str(error) if isinstance(error, AutotuneError) else repr(error)
            result = messages.Lost(self._copies.original_text(reason))
        # True tells it from an event. It is made on the sender's thread, so it follows them all.
        return True, self._sender.submit(pickle.dumps, result).result()

    def _send(self, event: messages.Event) -> None:
        self._sender.submit(answer_early, (False, pickle.dumps(event)))

    def _new_session(self) -> DeviceSession:
        return DeviceSession(self._device, self._settings.timeout, self._settings.compiler)

    def _on_interrupt(self, *_: object) -> None:
        self._is_interrupted = True
        if self._is_tuning:
            raise KeyboardInterrupt


class _EventSink:
    """The tuner's sink. What it sends names the user's files, not their copies."""

    def __init__(
        self, send: Callable[[messages.SinkEvent], None], copies: FileCopies, history: History
    ) -> None:
        self._send, self._copies = send, copies
        self._recipes = {t.variant.identity: t.variant.recipe.to_json() for t in history.trials}

    def trial(self, trial: Trial) -> None:
        self._send(self._copies.original_trial(trial))

    def moved(self, variant: Variant) -> None:
        original = self._copies.original_variant(variant)
        if original.recipe.to_json() != self._recipes.get(variant.identity):
            self._send(original)

    def finals(self, finalists: Sequence[Finalist]) -> None:
        self._send([replace(f, trial=self._copies.original_trial(f.trial)) for f in finalists])

    def progress(self, fraction: float, measured: int, best_us: float | None) -> None:
        self._send(messages.Progress(fraction, measured, best_us))
