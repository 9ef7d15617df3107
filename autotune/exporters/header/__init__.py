"""Prints winners as one C++ header."""
