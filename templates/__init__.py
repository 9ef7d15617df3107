"""The built-in operations and their kernel families: each family is NAME.py beside NAME.cu.j2."""
