"""Data sets that span several files: CoMeDi, word usage graphs, and STS input and gold files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from embedcache.errors import InputError
from embedcache.keys import Text
from embedcache.tables.cells import to_text
from embedcache.tables.columns import find, plain
from embedcache.tables.formats import open_table
from embedcache.tables.rows import ReadOptions, Reject, Row
from embedcache.tables.streams import Lines, open_bytes

_CANNOT_DECIDE = re.compile(r"0(\.0*)?|nan|-?")
_PAIR = ("identifier1", "identifier2")
_LABELS = ("mediancleaned", "meandisagreementcleaned")
_SCALE = (1.0, 4.0)


def _file(folder: Path, stem: str) -> Path | None:
    paths = (folder / (stem + suffix) for suffix in (".tsv", ".csv"))
    return next((path for path in paths if path.is_file()), None)


def is_usage_folder(folder: Path) -> bool:
    pairs = any(_file(folder, stem) for stem in ("instances", "labels", "judgments"))
    return pairs and _file(folder, "uses") is not None


def is_sts_input(path: Path) -> bool:
    return ".input." in path.name and path.name.lower().endswith((".txt", ".txt.gz"))


def _records(
    path: Path, needed: Sequence[str], options: ReadOptions, reject: Reject
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Records under their columns' plain names."""

    def recognise(cells: Sequence[Any]) -> int:
        return len({*needed} & {*map(plain, cells)})

    with open_table(str(path), options, recognise, reject) as table:
        for name in needed:
            find(table.name, table.columns, name, "the file")
        names = {column: plain(column) for column in table.columns}
        for place, record in table.records:
            yield place, {names[column]: cell for column, cell in record.items()}


def read_usages(folder: Path, options: ReadOptions, labels: bool, reject: Reject) -> Iterator[Row]:
    """Pairs of uses of a word. Without `labels`, CoMeDi's list of instances is preferred."""
    stems = ("labels", "instances") if labels else ("instances", "labels")
    listed = next(filter(None, (_file(folder, stem) for stem in stems)), None)
    # CoMeDi quotes its cells, and raw word usage graphs do not; a wrong guess shifts the offsets.
    form = ReadOptions(encoding=options.encoding, no_quoting=options.no_quoting or not listed)
    uses = _uses(folder, form, reject)
    language = folder.resolve().name if listed else None
    pairs = _listed(listed, form, reject) if listed else _judged(folder, form, reject)
    for place, record, ratings in pairs:
        first, second = (record[name].strip() for name in _PAIR)
        if unknown := [name for name in (first, second) if name not in uses]:
            reject(place, f"the use {unknown[0]!r} is not among the readable uses")
            continue
        lemma = record.get("lemma")
        cells = {"identifier1": first, "identifier2": second, "lemma": lemma}
        label = next((record[name] for name in _LABELS if name in record), None)
        if language:
            cells["language"] = language
        texts = (uses[first], uses[second])
        yield Row(texts, place, f"{first} {second}", language, lemma, label, ratings, _SCALE, cells)


def _uses(folder: Path, options: ReadOptions, reject: Reject) -> dict[str, Text]:
    path = _file(folder, "uses")
    assert path is not None
    uses = {}
    for place, record in _records(path, ("identifier", "context"), options, reject):
        offsets = record.get("indicestargettoken", record.get("indexestargettoken"))
        try:
            uses[record["identifier"].strip()] = to_text(record["context"], "context", offsets)
        except InputError as error:
            reject(place, str(error))
    return uses


_Pairs = Iterator[tuple[str, dict[str, Any], tuple[Any, ...] | None]]


def _votes(cells: Sequence[str]) -> tuple[Any, ...]:
    return tuple(None if _CANNOT_DECIDE.fullmatch(cell.strip()) else cell for cell in cells)


def _listed(path: Path, options: ReadOptions, reject: Reject) -> _Pairs:
    for place, record in _records(path, _PAIR, options, reject):
        judged = record.get("judgments")
        yield place, record, None if judged is None else _votes(judged.strip("[] ").split(","))


def _judged(folder: Path, options: ReadOptions, reject: Reject) -> _Pairs:
    """A pair's order is ignored, and an annotator who judged it twice counts once: the last."""
    path = _file(folder, "judgments")
    assert path is not None
    pairs: dict[frozenset[str], tuple[str, dict[str, Any], dict[str, str]]] = {}
    for place, record in _records(path, (*_PAIR, "annotator", "judgment"), options, reject):
        pair = frozenset(record[name] for name in _PAIR)
        pairs.setdefault(pair, (place, record, {}))[2][record["annotator"]] = record["judgment"]
    for place, record, votes in pairs.values():
        yield place, record, _votes(list(votes.values()))


def read_sts(path: Path, options: ReadOptions, reject: Reject) -> Iterator[tuple[Row, bool]]:
    """Yield each row, and whether the gold file beside it leaves that row unscored."""

    def read(file: Path) -> list[str]:
        with open_bytes(str(file)) as stream:
            return [line.removesuffix("\n") for line in Lines(stream, str(file), options.encoding)]

    gold = path.with_name(path.name.replace(".input.", ".gs."))
    lines, scores = read(path), read(gold) if gold.exists() else []
    if gold.exists() and len(lines) != len(scores):
        raise InputError(
            f"{path} has {len(lines)} lines and {gold.name} has {len(scores)}; "
            "they must match line for line."
        )
    part = path.name.split(".input.")[1].split(".")[0]
    for number, (line, score) in enumerate(zip_longest(lines, scores), 1):
        place = f"{path} line {number}"
        first, second = [*line.split("\t"), ""][:2]
        try:
            texts = (to_text(first, "sentence1"), to_text(second, "sentence2"))
        except InputError as error:
            reject(place, str(error))
            continue
        cells = {"id": f"{part}-{number}", "sentence1": first, "sentence2": second}
        row = Row(texts, place, cells["id"], label=score, scale=(0.0, 5.0), cells=cells)
        yield row, score is not None and not score.strip()
