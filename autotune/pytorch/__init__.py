"""Tuned kernels inside PyTorch models. Importing anything here imports PyTorch."""
