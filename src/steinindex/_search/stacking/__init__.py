"""The index model that describes, and the stack that predicts."""
