"""Tuned kernels inside PyTorch models. Every module but `routes` imports PyTorch."""
