"""Users' files and the known layouts to rows. One reader serves every command."""

from embedcache.readers.columns import plain
from embedcache.readers.reader import Reader
from embedcache.readers.rows import ReadOptions, Row, as_string

__all__ = ["ReadOptions", "Reader", "Row", "as_string", "plain"]
