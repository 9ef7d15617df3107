"""Parses a user's CUDA file, and cuts one kernel out of it."""
