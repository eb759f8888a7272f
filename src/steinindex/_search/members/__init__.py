"""The fits that the stack mixes, and the finished model of each."""
