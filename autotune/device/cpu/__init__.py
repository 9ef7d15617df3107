"""Runs CUDA sources on the host, with real block semantics."""
