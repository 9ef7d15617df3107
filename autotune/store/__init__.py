"""The database, and the files that are read into it."""
