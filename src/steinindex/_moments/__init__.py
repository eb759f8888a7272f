"""Stein moments of a response and the score of X."""
