"""Tests the built-in families on random problems, as their winners may meet any shape."""
