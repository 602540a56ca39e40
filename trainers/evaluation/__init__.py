"""Metrics, intervals, reports and submissions."""
