"""The tuning loop, its budgets, and the runs that record what it finds."""
