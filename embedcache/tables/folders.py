"""Finding the data in a path, and joining the files of CoMeDi, word usage graphs and STS."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from embedcache.errors import InputError
from embedcache.files import PathLike
from embedcache.keys import Text
from embedcache.tables.cells import to_text
from embedcache.tables.columns import find, header_score, plain
from embedcache.tables.delimited import given_separator
from embedcache.tables.formats import FORMATS, open_table, suffix_of
from embedcache.tables.grids import is_number
from embedcache.tables.layouts import STS_YEAR, USE_PAIR, WORD_USES
from embedcache.tables.rows import ReadOptions, Reject, Table
from embedcache.tables.streams import open_bytes, peek, read_lines

log = logging.getLogger(__name__)

_NOT_DATA = re.compile(r"^(readme|licen[cs]e|changelog|[.~])|\.gs\.", re.IGNORECASE)
_CANNOT_DECIDE = re.compile(r"0(\.0*)?|nan|-?")
_PAIR_LISTS = ("labels", "instances", "judgments")
_Records = Iterator[tuple[str, dict[str, Any]]]


def parts(source: PathLike) -> list[Path]:
    """The files, and the folders of word uses, that a path stands for."""
    path = Path(source)
    if str(source) != "-" and not path.exists():
        raise InputError(f"{source}: there is no such file or folder; check the path.")
    if not path.is_dir():
        listed = path.stem in _PAIR_LISTS and _file(path.parent, path.stem) == path
        return [path.parent if listed and _holds_uses(path.parent) else path]
    if not (found := list(_walk(path))):
        raise InputError(f"{source} holds no data files ({', '.join(FORMATS)}, .txt).")
    return found


def _walk(folder: Path) -> Iterator[Path]:
    # A word usage graph's release keeps its annotators and statistics beside `data`.
    if uses := [folder] if _holds_uses(folder) else [*filter(_holds_uses, folder.glob("data/*"))]:
        yield from sorted(uses)
        return
    for path in sorted(path for path in folder.iterdir() if not _NOT_DATA.search(path.name)):
        if path.is_dir():
            yield from _walk(path)
        elif suffix_of(path.name) in (*FORMATS, ".txt"):
            yield path


def is_sts_input(path: Path) -> bool:
    return ".input." in path.name and suffix_of(path.name) == ".txt"


def _holds_uses(folder: Path) -> bool:
    return bool(_file(folder, "uses") and _file(folder, *_PAIR_LISTS))


def _file(folder: Path, *stems: str) -> Path | None:
    """The first of these tables that is there and has identifiers."""
    for path in (folder / (stem + suffix) for stem in stems for suffix in (".tsv", ".csv")):
        if path.is_file():
            with open_bytes(str(path)) as stream:
                if b"identifier" in peek(stream, 4096).replace(b"\0", b"").lower():
                    return path
    return None


def _records(path: Any, needed: Sequence[str], options: ReadOptions, reject: Reject) -> _Records:
    """Records under their columns' plain names."""
    with open_table(
        str(path), options, lambda x: len({*needed} & {*map(plain, x)}), reject
    ) as table:
        for name in needed:
            find(table.name, table.columns, name, "the file")
        names = list(map(plain, table.columns))
        for place, record in table.records:
            yield place, dict(zip(names, record.values(), strict=False))


def word_uses(folder: Path, options: ReadOptions, labels: bool, reject: Reject) -> Table:
    """Pairs of uses of a word. Without `labels`, CoMeDi's list of instances is preferred."""
    listed = _file(folder, *(("labels", "instances") if labels else ("instances", "labels")))
    # CoMeDi quotes its cells, and raw word usage graphs do not; a wrong guess shifts the offsets.
    form = ReadOptions(encoding=options.encoding, no_quoting=options.no_quoting or not listed)
    uses: dict[str, Text] = {}
    for place, record in _records(_file(folder, "uses"), ("identifier", "context"), form, reject):
        offsets = record.get("indicestargettoken", record.get("indexestargettoken"))
        try:
            use = uses[record["identifier"].strip()] = to_text(
                record["context"], "context", offsets
            )
            if alias := record.get("identifiersystem", "").strip():  # Some judgments cite this.
                uses.setdefault(alias, use)
        except InputError as error:
            reject(place, str(error))
    pairs = list(
        _records(listed, USE_PAIR, form, reject) if listed else _judged(folder, form, reject)
    )
    language = {"language": folder.resolve().name} if listed else {}

    def records() -> _Records:
        for place, record in pairs:
            ids = {name: record[name].strip() for name in USE_PAIR}
            if unknown := [name for name in ids.values() if name not in uses]:
                reject(place, f"the use {unknown[0]!r} is not among the readable uses")
                continue
            first, second = ids.values()
            if isinstance(votes := record.get("judgments", []), str):
                votes = votes.strip("[] ").split(",")
            votes = [None if _CANNOT_DECIDE.fullmatch(vote.strip()) else vote for vote in votes]
            added = {"id": f"{first} {second}", "text_a": uses[first], "text_b": uses[second]}
            yield place, {"lemma": None} | record | ids | language | added | {"judgments": votes}

    own = [name for _, record in pairs[:1] for name in record]
    columns = list(dict.fromkeys([*own, *language, "id", "text_a", "text_b"]))
    return Table(str(folder), columns, records(), WORD_USES)


def _judged(folder: Path, options: ReadOptions, reject: Reject) -> _Records:
    """A pair's order is ignored, and an annotator who judged it twice counts once: the last."""
    pairs: dict[frozenset[str], tuple[str, dict[str, Any], dict[str, str]]] = {}
    needed = (*USE_PAIR, "annotator", "judgment")
    for place, record in _records(_file(folder, "judgments"), needed, options, reject):
        pair = frozenset(record[name] for name in USE_PAIR)
        kept = {name: record[name] for name in WORD_USES.columns[:3] if name in record}
        name = record["annotator"].strip() or "unnamed"
        pairs.setdefault(pair, (place, kept, {}))[2][name] = record["judgment"]
    for place, record, votes in pairs.values():
        yield place, record | {"judgments": list(votes.values()), "annotators": list(votes)}


def sts_year(path: Path, options: ReadOptions, labels: bool) -> Table | None:
    """An STS input file with its gold scores, or None if the flags or the content rule that out."""

    read = partial(read_lines, encoding=options.encoding)
    other = (
        options.input_format or options.header_row or given_separator(options) not in (None, "\t")
    )
    rows = [line.split("\t") for line in read(path)] if is_sts_input(path) and not other else []
    first = rows[0] if rows else []
    if len(first) < 2 or any(map(is_number, first[:3])):
        return None
    gold = path.with_name(path.name.replace(".input.", ".gs."))
    if not gold.exists() and header_score(first, options) > 1:
        return None
    scores = read(gold) if gold.exists() else [None] * len(rows)
    if len(rows) != len(scores):
        counts = f"{path} has {len(rows)} lines and {gold.name} has {len(scores)}"
        raise InputError(f"{counts}; they must match line for line.")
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
