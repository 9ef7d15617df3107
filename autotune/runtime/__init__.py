"""Picks a stored kernel for a call, and launches it on the program's own arrays."""
