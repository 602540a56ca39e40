"""The reader that every command uses, with its options and its rows."""

import sys

from embedcache.tables import Reader, ReadOptions, Row

__all__ = ["ReadOptions", "Reader", "Row"]

# Stored pickles look for these classes in two submodules.
sys.modules[f"{__name__}.reader"] = sys.modules[f"{__name__}.rows"] = sys.modules[__name__]
