"""Compiles, loads and launches through PyCUDA, with cuda-bindings for what it lacks."""
