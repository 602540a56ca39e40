"""Texts to vectors. Knows no storage."""
