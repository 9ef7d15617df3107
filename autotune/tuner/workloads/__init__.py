"""`--workload`: reads the lists of problems that users bring."""
