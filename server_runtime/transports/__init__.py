"""What carries packets to the batcher, and replies back."""
