"""Raters' votes: joining them, and making labels of them."""
