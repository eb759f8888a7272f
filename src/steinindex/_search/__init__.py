"""Starts, refinement, and the choice of support, rank, loss and number of indices."""
