"""Results in the forms that other databases and tools take."""
