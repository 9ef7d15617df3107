"""Built-in operations and kernel families: each family is NAME.py beside NAME.cu.j2."""
