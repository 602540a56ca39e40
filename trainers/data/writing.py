"""Writing the parts of a split."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from embedcache.files import check_output
from embedcache.tables import SUFFIXES, ReadOptions, suffix_of, write_tables
from trainers.data.overlaps import plain_record
from trainers.data.pairs import Pairs

_PARTS = ("train", "dev", "test")


def write_parts(
    parts: Mapping[str, Pairs],
    source: Path,
    out: Path,
    options: ReadOptions,
    form: str | None = None,
    overwrite: bool = False,
) -> dict[str, Path]:
    """A table keeps its own columns and file type. Any other layout becomes plain JSON Lines."""
    first, suffix = next(iter(parts.values())).rows[0], suffix_of(source.name)
    # A row of word uses holds only their identifiers, and an STS row lacks its score.
    own_columns = not source.is_dir() and "identifier1" not in first.cells
    own_columns &= first.label is None or first.scale is None or suffix in SUFFIXES
    ending = f".{form}" if form else suffix if own_columns and suffix in SUFFIXES else ".jsonl"
    paths = {name: out / (name + ending) for name in _PARTS}
    for path in paths.values():
        check_output(path, overwrite, [source])
    tables = {
        paths[name]: [row.cells if own_columns else plain_record(row) for row in part.rows]
        for name, part in parts.items()
    }
    write_tables(tables, options)
    for name in paths.keys() - parts.keys():  # An older split's part would overlap the new ones.
        paths[name].unlink(missing_ok=True)
    return {name: paths[name] for name in parts}
