"""Compiles and times through PyCUDA, with cuda-bindings for what it lacks."""
