"""Hugging Face datasets: in memory, as Parquet, or as `save_to_disk` leaves them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from embedcache.errors import require
from embedcache.tables.binary import from_batches
from embedcache.tables.lists import Name
from embedcache.tables.rows import NoAnswer, ReadOptions, Record, Reject, Table


def holds(folder: Path) -> bool:
    return (folder / "state.json").is_file() and any(folder.glob("data-*.arrow"))


def read(folder: Path, options: ReadOptions, labels: bool, reject: Reject) -> Table | None:
    if not holds(folder):
        return None
    ipc = require("pyarrow.ipc", "formats")

    def batches() -> Iterator[Any]:
        for path in sorted(folder.glob("data-*.arrow")):
            with open(path, "rb") as stream:
                yield from ipc.open_stream(stream)

    return from_batches(batches(), str(folder), reject)


def with_class_names(table: Table, labels: bool) -> Table:
    """A `ClassLabel` column holds numbers, with their names in the features; -1 is no label."""
    classes = {
        name: x for name, feature in _features(table.origin).items() if (x := _names(feature))
    }
    if not classes:
        return table

    def named(cell: Any, names: list[str]) -> Any:
        if isinstance(cell, list):
            return [named(each, names) for each in cell]
        if isinstance(cell, int) and 0 <= cell < len(names):
            return Name(names[cell])
        return None if cell == -1 else cell

    def view(record: Record) -> Record:
        return record | {name: NoAnswer() for name in classes if record.get(name) is None}

    records = (
        (place, record | {name: named(record.get(name), names) for name, names in classes.items()})
        for place, record in table.records
    )
    return replace(table, records=records, view=view if labels else None)


def _features(origin: Any) -> dict[str, Any]:
    if hasattr(type(origin), "features"):
        return dict(origin.features.to_dict())
    if isinstance(origin, dict) and b"huggingface" in origin:
        return json.loads(origin[b"huggingface"]).get("info", {}).get("features") or {}
    return {}


def _names(feature: Any) -> list[str] | None:
    if isinstance(feature, list) and feature:
        return _names(feature[0])
    if not isinstance(feature, dict):
        return None
    return (
        feature.get("names")
        if feature.get("_type") == "ClassLabel"
        else _names(feature.get("feature"))
    )
