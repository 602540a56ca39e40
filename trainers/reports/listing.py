"""`list_runs`: the runs in a folder, side by side."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from embedcache import InputError, UsageError
from embedcache.files import PathLike
from trainers.metrics import METRICS
from trainers.runs.record import RUN_FILE, Run

log = logging.getLogger(__name__)

PARTS = ("dev", "test")
_BY_NAME = {"name": "run", "trainer": "trainer", "encoder": "encoder", "seconds": "seconds"}


def list_runs(folder: PathLike = "runs", sort: str = "dev") -> list[dict[str, Any]]:
    """Each run in or below a folder, with its scores and what sets it apart from the others.

    Scores with the same `rows` letter are of the same rows. `sort` is `dev`, `test`, a metric
    (`mse`, or `test.mse`), a setting, `time`, `name`, `trainer`, `encoder` or `seconds`.
    """
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder; name the one that holds your runs.")
    runs = {}
    for path in find_runs(Path(folder)):
        try:
            runs[path] = Run.read(path, model=False)
        except (InputError, OSError) as error:
            log.warning("Left out: %s", error)
    paths = sorted(runs, key=lambda path: (runs[path].created or "", _written(path), path))
    rows = describe(paths, [runs[path] for path in paths])
    return sorted(rows, key=_sort_key(sort, rows)) if rows else rows


def _written(path: Path) -> float:
    return (path / RUN_FILE).stat().st_mtime


def find_runs(folder: Path) -> Iterator[Path]:
    """Hidden folders, such as a run that is being written, are passed over."""
    for root, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if RUN_FILE in files:
            folders.clear()
            yield Path(root)
        # The walk follows no link, but a link to a run is one.
        links = (Path(root, name) for name in folders)
        yield from (path for path in links if path.is_symlink() and (path / RUN_FILE).is_file())


def describe(paths: Sequence[Path], runs: Sequence[Run]) -> list[dict[str, Any]]:
    letters: dict[str, str] = {}
    rows = []
    for path, run, differs in zip(paths, runs, differences(runs), strict=True):
        row = {
            "run": str(path),
            "trainer": run.trainer,
            "task": run.task,
            "encoder": run.encoder,
            "created": run.created,
            "seconds": run.seconds,
            "command": run.command,
            "signature": run.signature,
            "settings": run.settings,
            "differs": differs,
        }
        for part in [part for part in PARTS if part in run.metrics]:
            letter = letters.setdefault(run.scored_rows(part), _letters(len(letters)))
            scores = {k: x for k, x in run.metrics[part].items() if k not in ("groups", "classes")}
            row[part] = scores | {"metric": run.metric(part), "rows": letter}
        rows.append(row)
    return rows


def _letters(number: int) -> str:
    return ("" if number < 26 else _letters(number // 26 - 1)) + chr(ord("A") + number % 26)


def differences(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """What varies among a trainer's runs, and what was given to some runs and not to all."""

    def varies(values: Any) -> bool:
        return len(set(map(repr, values))) > 1

    kinds: dict[Any, list[Run]] = {}
    for run in runs:
        kinds.setdefault((run.trainer, run.task, run.paired), []).append(run)
    varying = {
        kind: {
            name
            for name in {name for run in own for name in run.settings}
            if varies(run.settings[name] for run in own if name in run.settings)
        }
        for kind, own in kinds.items()
    }
    given = {name for run in runs for name in run.changed}
    uneven = {name for name in given if varies(run.settings.get(name) for run in runs)}
    others: list[dict[str, Any]] = [
        {
            "preset": run.preset,
            "seed": run.seed,
            "target": run.target,
            "train": run.data["train"]["sha256"][:4],
            "auxiliary_data": run.data.get("auxiliary", {}).get("sha256", "")[:4] or None,
            "space": "+".join(space.id[:4] for space in run.spaces) or None,
        }
        for run in runs
    ]
    facts = "preset", "seed", "target", "train", "auxiliary_data"
    shown = {name for name in facts if varies(x[name] for x in others)}
    spaces = {(run.encoder, x["space"]) for run, x in zip(runs, others, strict=True) if run.spaces}
    if len(spaces) > len(dict(spaces)):  # One encoder with several poolings, layers or prompts.
        shown.add("space")
    found = []
    for run, other in zip(runs, others, strict=True):
        names = varying[run.trainer, run.task, run.paired] | (uneven & {*run.changed})
        own = {name: value for name, value in run.settings.items() if name in names}
        found.append(own | {n: x for n, x in other.items() if n in shown and x is not None})
    return found


def _sort_key(name: str, rows: list[dict[str, Any]]) -> Callable[[dict[str, Any]], Any]:
    """Scores go best first, and the rest in rising order. What lacks the value goes last."""
    if name == "time":
        return lambda _: 0
    if name in _BY_NAME:
        return lambda row: _rising(row[_BY_NAME[name]])
    if name in PARTS:
        metrics = [row[name]["metric"] for row in rows if name in row]

        def by_own_metric(row: dict[str, Any]) -> tuple[int, float]:
            if name not in row:
                return len(metrics), 0
            metric = row[name]["metric"]
            return metrics.index(metric), METRICS[metric].key(row[name].get(metric))

        return by_own_metric
    part, _, metric = name.rpartition(".")
    for each in [part] if part in PARTS else () if part else PARTS:
        if any(isinstance(row.get(each, {}).get(metric), float) for row in rows):
            return partial(_by_metric, each, metric)
    if any(name in row["settings"] or name in row["differs"] for row in rows):
        return lambda row: _rising((row["settings"] | row["differs"]).get(name))
    known = {row[part]["metric"]: 0 for row in rows for part in PARTS if part in row}
    raise UsageError(
        f"the runs have no {name!r} to sort by; use a setting, or one of "
        f"{', '.join([*PARTS, *known, 'time', *_BY_NAME])}."
    )


def _rising(value: Any) -> tuple[bool, float, str]:
    number = isinstance(value, int | float)
    return value is None, value if number else 0, "" if number else str(value)


def _by_metric(part: str, metric: str, row: dict[str, Any]) -> float:
    value = row.get(part, {}).get(metric)
    return METRICS[metric].key(value) if metric in METRICS else -value if value else math.inf
