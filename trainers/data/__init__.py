"""Rows to labelled pairs: read, merge, split, describe."""
