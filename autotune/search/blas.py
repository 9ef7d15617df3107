"""Keeps the search's linear algebra on one core: BLAS's threads would fight the compilers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy  # noqa: F401  # The controller finds only the libraries that are loaded.
from threadpoolctl import ThreadpoolController

_CONTROLLER = ThreadpoolController()
# The limit is the whole process's, so two searches that overlapped could leave it on.
_LOCK = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _LOCK, _CONTROLLER.limit(limits=1, user_api="blas"):
        yield
