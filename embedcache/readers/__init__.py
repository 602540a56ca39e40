"""Users' files and the known layouts to rows. One reader serves every command."""

from embedcache.readers.reader import Reader
from embedcache.readers.rows import ReadOptions, Row

__all__ = ["ReadOptions", "Reader", "Row"]
