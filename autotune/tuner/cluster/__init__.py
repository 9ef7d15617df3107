"""Spreads problems over GPUs and hosts. Dask lives here and nowhere else."""
