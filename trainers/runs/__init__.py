"""A pipeline on disk: its record, its held-out predictions, and loading it."""
