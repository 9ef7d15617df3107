"""Chooses the next config to measure. Optuna lives here and nowhere else."""
