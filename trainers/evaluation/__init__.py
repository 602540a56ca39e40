"""Metrics, bootstrap intervals, and files of predictions."""
