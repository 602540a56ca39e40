"""What a pipeline may add to any model: the classes' names, and "none of these"."""
