"""Chooses a kernel for any shape, the same way for `query`, for Python and for C++."""
