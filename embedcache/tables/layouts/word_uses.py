"""CoMeDi and word usage graphs: a folder with a table of uses, and one of pairs of them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from embedcache.errors import InputError
from embedcache.keys import Text
from embedcache.tables.cells import to_text
from embedcache.tables.columns import find, plain
from embedcache.tables.formats import open_table
from embedcache.tables.known import USE_PAIR, WORD_USES
from embedcache.tables.rows import ReadOptions, Reject, Table
from embedcache.tables.streams import open_bytes, peek

_CANNOT_DECIDE = re.compile(r"0(\.0*)?|nan|-?")
_PAIR_LISTS = ("labels", "instances", "judgments")
_Records = Iterator[tuple[str, dict[str, Any]]]


def folders_in(folder: Path) -> list[Path]:
    """The folder itself, or a graph's words: its release keeps other tables beside `data`."""
    return [folder] if holds(folder) else sorted(filter(holds, folder.glob("data/*")))


def is_pair_list(path: Path) -> bool:
    return path.stem in _PAIR_LISTS and _file(path.parent, path.stem) == path and holds(path.parent)


def holds(folder: Path) -> bool:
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


def read(folder: Path, options: ReadOptions, labels: bool, reject: Reject) -> Table | None:
    """Pairs of uses of a word. Without `labels`, CoMeDi's list of instances is preferred."""
    if not holds(folder):
        return None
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
