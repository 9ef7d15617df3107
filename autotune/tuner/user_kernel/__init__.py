"""`--kernel`: makes a family out of a user's CUDA file, which is left unchanged."""
