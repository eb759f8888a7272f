"""What there is to report of a fit: its effects, its leading parts and their shapes."""
