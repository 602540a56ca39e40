"""Pickles from the first release name these classes by this module."""

from embedcache.builds.stream import BuildReport
from embedcache.lookup import Writing

__all__ = ["BuildReport", "Writing"]
