"""Chooses the next config to measure. Optuna lives here and nowhere else."""

from autotune.search.proposing import Search

__all__ = ["Search"]
