"""Stored results. SQL and pandas live here and nowhere else."""
