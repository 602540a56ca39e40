"""What `train`, `tune` and `compare` share, and what is kept of their results."""
