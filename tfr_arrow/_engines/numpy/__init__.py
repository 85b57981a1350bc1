"""Training batches as NumPy arrays."""
