"""`autotune replay`: runs the search against recorded timings."""
