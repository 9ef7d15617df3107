"""Makes a family out of a plain CUDA file, which is left unchanged."""
