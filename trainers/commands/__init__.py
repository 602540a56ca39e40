"""The commands of the trainers."""
