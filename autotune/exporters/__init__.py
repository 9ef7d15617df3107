"""Writes stored results as CSV, JSON, T4, a C++ header or an HTML report."""
