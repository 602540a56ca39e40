"""STS 2012-2016: pairs in `*.input.*`, and their scores line by line in `*.gs.*`."""

from __future__ import annotations

import logging
from pathlib import Path

from embedcache.tables.columns import header_score
from embedcache.tables.delimited import given_separator
from embedcache.tables.formats import suffix_of
from embedcache.tables.known import STS_YEAR, is_number
from embedcache.tables.layouts.line_by_line import lines_beside
from embedcache.tables.rows import ReadOptions, Reject, Table
from embedcache.tables.streams import read_lines

log = logging.getLogger(__name__)


def is_input(path: Path) -> bool:
    return ".input." in path.name and suffix_of(path.name) == ".txt"


def read(path: Path, options: ReadOptions, labels: bool, reject: Reject) -> Table | None:
    """An STS input file with its gold scores, or None if the flags or the content rule that out."""
    other = (
        options.input_format or options.header_row or given_separator(options) not in (None, "\t")
    )
    rows = (
        [line.split("\t") for line in read_lines(path, options.encoding)]
        if is_input(path) and not other
        else []
    )
    first = rows[0] if rows else []
    if len(first) < 2 or any(map(is_number, first[:3])):
        return None
    gold = path.with_name(path.name.replace(".input.", ".gs."))
    if not gold.exists() and header_score(first, options) > 1:
        return None
    scores = lines_beside(gold, path, len(rows), options)
    part = path.name.split(".input.")[1].split(".")[0]
    columns = [*STS_YEAR.columns[1:], *(f"column {n}" for n in range(3, len(first) + 1))]
    records = [
        (f"{path} line {n}", dict(zip(columns, row, strict=False), id=f"{part}-{n}", score=score))
        for n, (row, score) in enumerate(zip(rows, scores, strict=True), 1)
        if not labels or score is None or score.strip()
    ]
    if len(records) < len(rows):
        log.info("%s: %d unscored pairs are left out.", path, len(rows) - len(records))
    return Table(str(path), [*columns, "id", *["score"] * gold.exists()], iter(records), STS_YEAR)
