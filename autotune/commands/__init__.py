"""What each command does, shared by the Python API and the command line."""
