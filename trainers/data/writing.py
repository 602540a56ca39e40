"""Writing the parts of a split."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from embedcache.files import check_output, staged
from embedcache.output import SUFFIXES, write_table
from embedcache.readers import ReadOptions
from trainers.data.overlaps import plain_record
from trainers.data.pairs import Pairs


def write_parts(
    parts: Mapping[str, Pairs], source: Path, out: Path, overwrite: bool, options: ReadOptions
) -> dict[str, Path]:
    """A table keeps its own columns and format. Any other layout becomes plain JSON Lines."""
    rows = [row for part in parts.values() for row in part.rows]
    suffix = Path(source.name.lower().removesuffix(".gz")).suffix
    own_columns = source.is_file() and suffix in SUFFIXES and "identifier1" not in rows[0].cells
    paths = {name: out / (name + (suffix if own_columns else ".jsonl")) for name in parts}
    for path in paths.values():
        check_output(path, overwrite, [source])
    mark = options.encoding is not None  # So that the same flags read the parts right.
    with ExitStack() as stack:
        for name, part in parts.items():
            records = [row.cells if own_columns else plain_record(row) for row in part.rows]
            write_table(
                stack.enter_context(staged(paths[name])), records, not options.no_header, mark
            )
    return paths
