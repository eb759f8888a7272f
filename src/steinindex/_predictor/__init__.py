"""What a fitted model predicts with: plain arrays, and nothing of how they were found."""
