"""Compiles, verifies and times variants, on an NVIDIA GPU or on the CPU."""
