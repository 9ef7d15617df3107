"""Runs stored kernels on a program's own arrays."""
