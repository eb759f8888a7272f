"""A fit in words and tables, for `summary`, the terminal and the report."""
