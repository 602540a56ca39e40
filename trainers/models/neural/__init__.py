"""The trainers that use torch, and their one training loop."""
