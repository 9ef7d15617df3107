"""`autotune import`: checks other databases and exports, and merges them in."""
