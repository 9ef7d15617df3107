"""Kernel Tuner's `tune_kernel` and `run_kernel`, for programs that were written against those.

calls      The two functions.
arguments  Reads Kernel Tuner's description of a kernel.
arrays     The user's arrays, and the function that judges them.
strategy   Reads its strategy and budget.
results    Gives our trials the form of its results.
"""

from autotune.kernel_tuner.calls import run_kernel, tune_kernel

__all__ = ["run_kernel", "tune_kernel"]
