"""Out-of-place matrix transpose."""
