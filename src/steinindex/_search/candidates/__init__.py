"""The kinds of fit that compete, and the model that each becomes."""
