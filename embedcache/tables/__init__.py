"""Reading and writing users' files, and the layouts of known data sets."""

from embedcache.tables.columns import ROLES, plain, vote_flags
from embedcache.tables.formats import open_table, suffix_of
from embedcache.tables.known import (
    PREDICTION,
    PREDICTION_COLUMNS,
    PROBABILITY,
    SUBMISSIONS,
    USE_PAIR,
)
from embedcache.tables.lists import HASH, Name, as_items, parsed
from embedcache.tables.reader import Reader, unreadable
from embedcache.tables.records import in_memory
from embedcache.tables.rows import ReadOptions, Row, as_string
from embedcache.tables.writing import (
    SUFFIXES,
    check_suffix,
    defuse,
    write_delimited,
    write_table,
    write_tables,
)

__all__ = [
    "HASH",
    "PREDICTION",
    "PREDICTION_COLUMNS",
    "PROBABILITY",
    "ROLES",
    "SUBMISSIONS",
    "SUFFIXES",
    "USE_PAIR",
    "Name",
    "ReadOptions",
    "Reader",
    "Row",
    "as_items",
    "as_string",
    "check_suffix",
    "defuse",
    "in_memory",
    "open_table",
    "parsed",
    "plain",
    "suffix_of",
    "unreadable",
    "vote_flags",
    "write_delimited",
    "write_table",
    "write_tables",
]
