"""Runs the search and the finals. It reports to a sink, and never opens the database."""
