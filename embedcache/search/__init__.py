"""Nearest-neighbour search over a space, with FAISS."""
