"""Scoring pipelines on rows that they never saw, and choosing among them."""
