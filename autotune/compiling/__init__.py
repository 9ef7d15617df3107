"""Compiles sources on every core, into a cache."""
