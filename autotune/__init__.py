"""A CUDA kernel autotuner that proves every variant right before it times it.

What this module exports is the whole public API.
"""

from autotune.api import export, query, tune
from autotune.errors import AutotuneError, NoResultError

__all__ = ["AutotuneError", "NoResultError", "export", "query", "tune"]
