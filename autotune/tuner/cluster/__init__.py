"""Tunes on several GPUs and hosts. Dask lives here and nowhere else.

The `client` gives each problem to a device of the `device_pool`. That submits one of
the `tasks` to the device's worker, whose child process, a `device_tuner`, runs the search.
"""
