"""Runs the search against recorded timings."""
