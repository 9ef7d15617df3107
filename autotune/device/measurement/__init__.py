"""Verifies and times variants. All of it runs in the worker process."""
