"""Which directions are allowed, their penalties, their starts and their local search."""
