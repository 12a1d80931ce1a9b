"""The training loop and its solver."""
