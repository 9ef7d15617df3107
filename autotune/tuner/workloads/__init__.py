"""`--workload`: reads and writes lists of problems."""
