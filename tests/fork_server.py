"""Starts Python programs by forking a process that has already imported the libraries.

A command, a worker or a compiler then starts in milliseconds, and is still a process of its own.
The server does nothing but import and fork, so it never holds a device.
"""

import gc
import io
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from fcntl import F_DUPFD, fcntl
from importlib import import_module

from autotune.device import child

PRELOADED = [
    *("autotune.tuner.run", "autotune.device.cpu.runner", "autotune.search.study"),
    *("ml_dtypes", "numpy.random"),
]
# These load what commands import late, and compile the commonest templates. They write nothing.
WARM_UP = [
    "query transpose --json",
    "run matmul 8x8x8 --dry-run",
    *(f"source matmul 64x64x64 --family {name}" for name in ("naive", "tiled", "register_tiled")),
    "source transpose 64x64 --family naive",
]
# A fork takes these over as well as a new process would. Any other may matter at start-up.
HARMLESS_VARIABLES = ("PYTEST_", "KMP_", "TMPDIR", "OPENBLAS_NUM_THREADS")
MAX_REQUEST_BYTES, FIRST_SPARE_DESCRIPTOR = 2**18, 512

_requests = None
"""The socket to the server, while there is one."""
_environment = None
"""The significant variables that a fork may be started with."""


@contextmanager
def running(directory):
    """Meanwhile `start` forks, and so do the engine's children. `directory` must be empty."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # Threads do not survive a fork.
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        server = subprocess.Popen(
            command,
            cwd=directory,
            env=environment,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    _connect(ours)
    try:
        yield
    finally:
        _connect(None)
        ours.shutdown(socket.SHUT_RDWR)
        ours.close()
        server.wait()


def start(command, **options):
    """As `subprocess.Popen`, which it is unless a fork would behave the same."""
    environment = options.get("env", os.environ)
    is_python = list(command[:2]) == [sys.executable, "-P"]
    if _requests and is_python and _significant(environment) == _environment:
        return Forked(command, **options)
    return subprocess.Popen(command, **options)


def accept_environment():
    """Between tests. Libraries leave variables behind, and only a test's own are significant."""
    global _environment
    _environment = _significant(os.environ)


def _connect(requests):
    global _requests
    _requests = requests
    accept_environment()
    child.Popen = start if requests else subprocess.Popen


def _significant(environment):
    """The engine hands its own path to its children, and that finds the same code."""
    found = {k: v for k, v in environment.items() if not k.startswith(HARMLESS_VARIABLES)}
    if found.get("PYTHONPATH") == os.pathsep.join(filter(None, sys.path)):
        found["PYTHONPATH"] = os.environ.get("PYTHONPATH")
    return {name: value for name, value in found.items() if value is not None}


class Forked:
    """The part of `subprocess.Popen` that the engine and the tests use."""

    def __init__(
        self, args, *, stdin, stdout, stderr, pass_fds=(), env=os.environ, start_new_session=False
    ):
        assert stdin == subprocess.PIPE
        self.args, self.returncode = args, None
        readable, writable = os.pipe()
        self.stdin = os.fdopen(writable, "wb")
        self._replies, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        descriptors = {0: readable, 1: stdout.fileno(), 2: stderr.fileno()}
        descriptors |= {number: number for number in pass_fds}
        request = [args[2:], dict(env), os.getcwd(), list(descriptors), start_new_session]  # noqa: PTH109
        with theirs:
            sent = [theirs.fileno(), _requests.fileno(), *descriptors.values()]
            socket.send_fds(_requests, [json.dumps(request).encode()], sent)
        os.close(readable)
        self.pid = int(self._replies.recv(32))

    def wait(self, timeout=None):
        if self.returncode is None:
            waiting = select.poll()
            waiting.register(self._replies, select.POLLIN)
            if not waiting.poll(timeout and 1000 * timeout):
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = int(self._replies.recv(32))
            self._replies.close()
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def serve(requests):
    _load()
    while True:
        request, descriptors, *_ = socket.recv_fds(requests, MAX_REQUEST_BYTES, 16)
        if not request:
            break
        if not os.fork():
            requests.close()
            _supervise(json.loads(request), *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _load():
    gc.disable()
    for module in PRELOADED:
        import_module(module)
    app = import_module("autotune.cli.app").app
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        for command in WARM_UP:
            app([*command.split()], standalone_mode=False)
    gc.freeze()  # A collection in a fork would copy every page.
    gc.enable()


def _supervise(request, replies, *descriptors):
    """Stands in as the program's parent, which alone can learn its exit status."""
    try:
        if not (pid := os.fork()):
            _become(replies, descriptors, *request)
        for descriptor in descriptors:
            os.close(descriptor)
        ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        with suppress(OSError):
            status = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
            os.write(replies, b"%d" % status)
            os.read(replies, 1)  # Until the client has waited, no other process may get its pid.
        os.waitpid(pid, 0)
    finally:
        os._exit(0)


def _become(replies, descriptors, arguments, environment, directory, numbers, start_new_session):
    if start_new_session:
        os.setsid()
    os.write(replies, b"%d" % os.getpid())
    os.close(replies)
    # The numbers that are wanted may be in use, so everything is first moved out of their way.
    least = max(FIRST_SPARE_DESCRIPTOR, *numbers) + 1
    requests, *given = (_moved(descriptor, least) for descriptor in descriptors)
    for number, descriptor in zip(numbers, given, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdout = io.TextIOWrapper(io.FileIO(1, "w"), write_through=True)

    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    _connect(socket.socket(fileno=requests))  # Its own children are forks too.
    os._exit(_run(*arguments))


def _moved(descriptor, least):
    copy = fcntl(descriptor, F_DUPFD, least)
    os.close(descriptor)
    return copy


def _run(option, program, *arguments):
    """Gives the exit status of `python -m module` or `python -c text`."""
    sys.argv = [program, *arguments]
    try:
        if option == "-c":
            exec(program, {"__name__": "__main__"})
        elif program == child.__name__:
            child.main()
        else:
            runpy.run_module(program, run_name="__main__")
    except SystemExit as leaving:
        return leaving.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stderr.flush()
    return 0


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
