"""Optimisers that know nothing of index models."""
