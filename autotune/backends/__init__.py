"""Compilers and runners: one pair for NVIDIA GPUs, one for the CPU."""
