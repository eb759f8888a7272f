"""Very many rows: search a sample, and finish on all of them."""
