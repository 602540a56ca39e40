"""Runs side by side for a person: with the names of their data and vectors, and no hashes."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from trainers.metrics import METRICS
from trainers.reports import wording
from trainers.reports.listing import PARTS, differences
from trainers.runs.record import Run


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Any]]


class DataNames:
    """The names of some runs' data. Different data of one name is numbered, oldest first."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._versions: dict[str, list[str]] = {}
        for run in sorted(runs, key=lambda run: run.created or ""):
            for part, data in run.data.items():
                known = self._versions.setdefault(_files(run, part), [])
                known += [] if data["sha256"] in known else [data["sha256"]]

    def of(self, run: Run, part: str) -> str:
        """A run that was given no validation rows took them from its training rows."""
        part = part if part in run.data else "train"
        known = self._versions[name := _files(run, part)]
        number = known.index(run.data[part]["sha256"]) + 1
        return f"{name} (variant {number})" if len(known) > 1 else name


def _files(run: Run, part: str) -> str:
    return " + ".join(run.data[part]["sources"]) or f"{part} data in memory"


def named_differences(runs: Sequence[Run], names: DataNames) -> list[str]:
    """What sets each run apart from the others."""
    # A space is described by its id, its model and then its settings.
    words = [
        dict.fromkeys(
            word
            for space in run.spaces
            for word in str(space).removeprefix(f"{space.id} {space.origin.name}").split()
        )
        for run in runs
    ]
    found = []
    for run, differs, own in zip(runs, differences(runs), words, strict=True):
        rivals = [each for x, each in zip(runs, words, strict=True) if x.encoder == run.encoder]
        vectors = [word for word in own if not all(word in each for each in rivals)]
        differs.pop("space", None)
        if "train" in differs:
            differs["train"] = names.of(run, "train")
        if "auxiliary_data" in differs:
            differs["auxiliary_data"] = names.of(run, "auxiliary")
        found.append(" ".join(filter(None, [wording.settings(differs), *vectors])))
    return found


def overview(paths: Sequence[Path]) -> list[Table]:
    """One table for each set of validation rows, in the order of `paths`."""
    runs = {path: Run.read(path, model=False) for path in paths}
    sets: dict[str | None, dict[Path, Run]] = {}
    for path, run in runs.items():
        sets.setdefault(run.scored_rows("dev") if "dev" in run.metrics else None, {})[path] = run
    names = DataNames(list(runs.values()))
    return [_table(each, names) for each in sets.values()]


def _table(named: dict[Path, Run], names: DataNames) -> Table:
    runs = list(named.values())
    first = runs[0]
    title = "Not validated:"
    if "dev" in first.metrics:
        title = f"Validated on {first.metrics['dev']['n']:,} rows of {names.of(first, 'dev')}:"
    columns: dict[str, list[Any]] = {
        "run": list(named),
        "trainer": [run.trainer for run in runs],
        "encoder": [run.encoder for run in runs],
    }
    for part in PARTS:
        columns[f"{wording.part_name(part)} (95% interval)"] = [_score(run, part) for run in runs]
    columns["test data"] = [names.of(x, "test") if "test" in x.metrics else None for x in runs]
    columns["made"] = [
        run.created and f"{datetime.fromisoformat(run.created).astimezone():%F %H:%M}"
        for run in runs
    ]
    columns["differs in"] = named_differences(runs, names)
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    return Table(title, list(shown), [list(row) for row in zip(*shown.values(), strict=True)])


def _score(run: Run, part: str) -> str | None:
    if part not in run.metrics:
        return None
    scores, metric = run.metrics[part], run.metric(part)
    interval = f" ({wording.span(ends)})" if (ends := wording.bounds(scores)) else ""
    leaks = f", with {count:,} leaked rows" if (count := run.leaks(part)) else ""
    return f"{METRICS[metric].title} {wording.figure(scores.get(metric))}{interval}{leaks}"
