"""Reads the lists of problems that users bring."""
