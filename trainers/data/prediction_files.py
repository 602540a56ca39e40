"""Reading predictions back, and joining them to their labels."""

from __future__ import annotations

import logging
import re
import shutil
import tempfile
import zipfile
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from embedcache import InputError
from embedcache.files import PathLike
from embedcache.keys import text_of
from embedcache.tables import (
    PREDICTION,
    PREDICTION_COLUMNS,
    PROBABILITY,
    ROLES,
    USE_PAIR,
    Reader,
    ReadOptions,
    Row,
    as_string,
    defuse,
    open_table,
    plain,
)
from trainers.data.classes import class_name, class_names
from trainers.data.numbers import decimal_mark, to_number
from trainers.data.pairs import Pairs

log = logging.getLogger(__name__)

# With a number where `predict` found the name taken.
_PREDICTION = re.compile("|".join([rf"{PREDICTION}\d+", *map(plain, PREDICTION_COLUMNS)]))


class Line(NamedTuple):
    place: str
    value: Any
    id: str | None
    group: str | None
    cells: dict[str, Any]
    column: str  # The one that holds `value`.


def read_lines(path: PathLike, options: ReadOptions) -> list[Line]:
    return list(_lines(Path(path), options))


def join(lines: list[Line], pairs: Pairs, name: str) -> list[Line]:
    """Each row's line: by id where both sides have one, else by texts, else by order."""
    by_id = all(line.id for line in lines) and all(row.id for row in pairs.rows)
    return (_by_id if by_id else _by_texts)(lines, pairs, name)


def holds_classes(lines: list[Line]) -> bool:
    """Whether each prediction names one of the columns of probabilities, as a classifier's does."""
    names = _probability_columns(lines[0]) if lines else {}
    return bool(names) and all(
        isinstance(line.value, str) and _restored(line.value) in names for line in lines
    )


def holds_scores(lines: list[Line], pairs: Pairs) -> bool:
    """Whether numbers that name no class stand beside labels such as yes and no."""
    numbers = all(to_number(line.value, "") is not None for line in lines)
    named = all(to_number(label, "") is not None for label in pairs.labels)
    return numbers and not named and not _probability_columns(lines[0])


def scores_in(lines: list[Line], decimal: str | None) -> np.ndarray:
    return _numbers([(line.place, line.value) for line in lines], decimal, "prediction")


def classes_in(lines: list[Line], task: str) -> list[Any]:
    found = []
    for line in lines:
        cell = _restored(line.value) if isinstance(line.value, str) else line.value
        try:
            found.append(class_name(cell) if task == "class" else class_names(cell))
        except InputError as error:
            reason = str(error).replace("the label", "the prediction")
            raise InputError(f"{line.place}: {reason}; fix it.") from None
    return found


def probabilities_in(lines: list[Line], decimal: str | None) -> dict[str, np.ndarray]:
    """Each class that has a column of probabilities, in the file's order."""
    return {
        name: _numbers([(x.place, x.cells.get(column)) for x in lines], decimal, "probability")
        for name, column in _probability_columns(lines[0]).items()
    }


def has_added(line: Line, column: str) -> bool:
    """Whether this column, perhaps renamed, comes right after the prediction."""
    names = list(line.cells)
    after = names[names.index(line.column) + 1 :] if line.column in names else []
    return bool(after and re.fullmatch(rf"{column}(_\d+)?", after[0]))


def _probability_columns(line: Line) -> dict[str, str]:
    """They follow the prediction. One that `predict` had to rename stands for the earlier one."""
    names = list(line.cells)
    after = names[names.index(line.column) + 1 :] if line.column in names else []
    before = set(names) - set(after)
    found = {}
    for column in [column for column in after if column.startswith(PROBABILITY)]:
        stem = re.sub(r"_\d+$", "", column)
        found[(stem if stem in before else column).removeprefix(PROBABILITY)] = column
    return found


def _numbers(cells: list[tuple[str, Any]], decimal: str | None, what: str) -> np.ndarray:
    mark = decimal_mark(cells, decimal if any("," in str(cell) for _, cell in cells) else None)
    values = [to_number(cell, mark) for _, cell in cells]
    for (place, cell), value in zip(cells, values, strict=True):
        if value is None:
            raise InputError(f'{place}: the {what} "{cell}" is not a number; fix it.')
    return np.array(values)


def _lines(path: Path, options: ReadOptions) -> Iterator[Line]:
    if path.suffix.lower() == ".zip":
        with tempfile.TemporaryDirectory() as folder:
            _unpack(path, Path(folder))
            for line in _lines(Path(folder), options):
                yield line._replace(place=line.place.replace(folder, str(path)))
    elif path.is_dir():
        for file in sorted([*path.glob("*.tsv"), *path.glob("*.csv")]):
            yield from _file_lines(file, options, file.stem if file.suffix == ".tsv" else None)
    else:
        yield from _file_lines(path, options, None)


def _unpack(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if name.endswith((".tsv", ".csv")) and not Path(name).name.startswith("."):
                    with archive.open(name) as source, open(folder / Path(name).name, "wb") as copy:
                        shutil.copyfileobj(source, copy)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a sound zip file ({error}); write it again.") from error


def _file_lines(path: Path, options: ReadOptions, language: str | None) -> Iterator[Line]:
    def recognise(cells: Sequence[Any]) -> int:
        return len(cells) * any(_PREDICTION.fullmatch(plain(cell)) for cell in cells)

    with open_table(str(path), ReadOptions(), recognise, Reader().reject, pairs=True) as table:
        names = {plain(column): column for column in table.columns}
        if not (found := [names[name] for name in names if _PREDICTION.fullmatch(name)]):
            raise InputError(
                f"{table.name} has no column named {' or '.join(PREDICTION_COLUMNS[:2])}; "
                "give the predictions first and the labelled data second."
            )
        if len(found) > 1:
            log.info("%s: of its columns of predictions, %r is scored.", table.name, found[-1])
        usual = [names[n] for n in (plain(options.id) or "-", *ROLES["id"]) if n in names]
        ids = [names[name] for name in USE_PAIR if name in names] or usual[:1]
        groups = [names[n] for n in (plain(options.group) or "-", *ROLES["group"]) if n in names]
        for place, record in table.records:
            id = " ".join(_restored(record.get(column)) for column in ids)
            group = _restored(record.get(groups[0])) if groups else language
            yield Line(place, record.get(found[-1]), id or None, group, record, found[-1])


def _restored(cell: Any) -> str:
    """A cell without the apostrophe that we put before a formula."""
    text = as_string(cell)
    return (text[1:] if text[:1] == "'" and defuse(text[1:]) == text else text).strip()


def _by_id(lines: list[Line], pairs: Pairs, name: str) -> list[Line]:
    grouped = all(line.group for line in lines) and all(row.group for row in pairs.rows)
    waiting: dict[tuple[Any, Any], deque[Line]] = defaultdict(deque)
    for line in lines:
        waiting[line.group if grouped else None, line.id].append(line)
    keys = [(row.group if grouped else None, _restored(row.id)) for row in pairs.rows]
    matched = [waiting[key].popleft() if waiting[key] else None for key in keys]
    if lacking := [row for row, line in zip(pairs.rows, matched, strict=True) if line is None]:
        raise InputError(
            f"{name} lacks {len(lacking)} of the {len(pairs)} rows, first {lacking[0].id!r} "
            f"({lacking[0].place}); predict on the same data."
        )
    # With one vote a row, `predict` wrote a line for each of a row's votes.
    single = [key for key, row in zip(keys, pairs.rows, strict=True) if not row.records]
    if extra := [waiting[key][0] for key in single if waiting[key]]:
        raise InputError(f"{extra[0].place}: the id {extra[0].id!r} has two predictions; keep one.")
    return [line for line in matched if line is not None]


def _by_texts(lines: list[Line], pairs: Pairs, name: str) -> list[Line]:
    """Where the predictions carry their texts, those say which row is which."""

    def texts(cells: dict[str, Any], columns: list[str]) -> tuple[str, ...]:
        return tuple(" ".join(_restored(cells.get(column)).split()) for column in columns)

    columns = _text_columns(pairs.rows[0])
    named = {plain(column): column for line in lines[:1] for column in line.cells}
    if not columns or not all(plain(column) in named for column in columns):
        if len(lines) != len(pairs):
            raise InputError(
                f"{name} has {len(lines)} rows and the data has {len(pairs)}, with no ids to join "
                "them by; predict on the same data, or name the ids with --id."
            )
        return lines
    theirs = [named[plain(column)] for column in columns]
    waiting: dict[tuple[str, ...], deque[Line]] = defaultdict(deque)
    for line in lines:
        waiting[texts(line.cells, theirs)].append(line)
    matched = []
    for row in pairs.rows:
        if not (found := waiting[texts(row.cells, columns)]):
            raise InputError(f"{name} lacks the row at {row.place}; predict on the same data.")
        matched.append(found.popleft())
    return matched


def _text_columns(row: Row) -> list[str]:
    texts = set(map(text_of, row.texts))
    return [name for name, cell in row.cells.items() if isinstance(cell, str) and cell in texts]
