"""What is to be fitted, and the one loop that maximises the penalised likelihood."""
