"""Which candidate stands."""
