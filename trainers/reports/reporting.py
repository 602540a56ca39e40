"""`report`: one page about one or several runs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from embedcache import InputError, UsageError
from embedcache.files import Output, PathLike
from trainers.metrics import METRICS
from trainers.reports import pages, wording
from trainers.reports.details import TITLES, details
from trainers.reports.listing import PARTS, describe, find_runs
from trainers.reports.overview import DataNames, named_differences
from trainers.reports.wording import LEVEL, figure
from trainers.runs.held_out import HeldOut
from trainers.runs.record import RUN_FILE, Run
from trainers.selection.rank import Standing, rank

_MAX_GROUPS = 60
_OPEN_RUNS = 3  # With more runs than this, only the first is unfolded.


@dataclass(frozen=True)
class _Entry:
    name: str
    run: Run
    about: dict[str, Any]  # As `list_runs` gives it.
    differs: str
    held: dict[str, HeldOut]


def report(
    runs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    metric: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a self-contained HTML page about runs, or about all those in a folder.

    Runs are ranked by their dev `metric`, and tested against the best on the rows that they share.
    Return the page's `conclusion`, and those rankings as `comparisons`.

    The page of one run also explains its worst errors, from its cache and its encoders.
    """
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{out} does not end in .html; name it so.")
    paths = _paths([runs] if isinstance(runs, str | os.PathLike) else runs)
    output, entries = Output(out, overwrite), _entries(paths)
    comparisons = _compare(entries, metric)
    conclusion = _conclude(comparisons, entries)
    ranked = [row["name"] for each in comparisons for row in each["runs"]]
    named = {entry.name: entry for entry in entries}
    order = [named[name] for name in dict.fromkeys([*ranked, *named])]
    page = pages.render(
        "run.html" if len(entries) == 1 else "runs.html",
        title=f"Run {entries[0].name}" if len(entries) == 1 else f"{len(entries)} runs compared",
        conclusion=conclusion,
        sections=[_section(each, named) for each in comparisons],
        runs=[details(x.name, x.run, x.held, paths[0] if len(order) == 1 else None) for x in order],
        unfolded=len(order) if len(order) <= _OPEN_RUNS else 1,
    )
    with output.writing() as draft:
        draft.write_bytes(page)
    return {"out": str(out), "conclusion": conclusion, "comparisons": comparisons}


def _paths(given: Sequence[PathLike]) -> list[Path]:
    found: dict[Path, Path] = {}
    for folder in map(Path, given):
        inside = [folder] if (folder / RUN_FILE).exists() else list(find_runs(folder))
        for path in inside or [folder]:  # `Run.read` says what is wrong with it.
            found.setdefault(path.resolve(), path)
    if not found:
        raise InputError("no run was given; name the --out folder of `embedcache train`.")
    return list(found.values())


def _entries(paths: list[Path]) -> list[_Entry]:
    runs = [Run.read(path, model=False) for path in paths]
    whole = [Path(os.path.abspath(path)) for path in paths]
    names = Counter(path.name for path in whole)
    entries = []
    differences = named_differences(runs, DataNames(runs))
    for path, run, about, differs in zip(
        whole, runs, describe(paths, runs), differences, strict=True
    ):
        held = {part: each for part in run.metrics if (each := HeldOut.read(path, run, part))}
        name = path.name if names[path.name] == 1 else about["run"]
        entries.append(_Entry(name, run, about, differs, held))
    return entries


def _compare(entries: list[_Entry], metric: str | None) -> list[dict[str, Any]]:
    """One ranking for each set of scored rows: those with most runs first, and test before dev."""
    sets: dict[tuple[str, str], list[_Entry]] = {}
    for part in reversed(PARTS):
        for entry in [entry for entry in entries if part in entry.about]:
            sets.setdefault((part, entry.about[part]["rows"]), []).append(entry)
    ordered = sorted(sets.items(), key=lambda item: -len(item[1]))
    return [_rank(part, own, metric or own[0].run.metric(part)) for (part, _), own in ordered]


def _rank(part: str, entries: list[_Entry], metric: str) -> dict[str, Any]:
    for entry in entries:
        has = [name for name in TITLES if name in entry.about[part] and METRICS[name].ranks]
        if metric not in has:
            raise UsageError(f"{entry.name} has no {metric!r}; pass --metric {' or '.join(has)}.")
    if METRICS[metric].of_positive and len({x.run.make_task().positive for x in entries}) > 1:
        raise UsageError(
            f"the runs differ in their positive class, so their {TITLES[metric]} does not compare; "
            "pass --metric accuracy, or report on them apart."
        )
    # Test rows choose nothing, so their order is that of the dev scores too.
    by = METRICS[metric]
    entries = sorted(entries, key=lambda entry: by.key(entry.about.get("dev", {}).get(metric)))
    held = {entry.name: entry.held[part] for entry in entries if part in entry.held}
    systems, standings = [[each.predictions] for each in held.values()], {}
    if held:
        standings = dict(zip(held, rank(by, systems, next(iter(held.values())).units), strict=True))
    rows = []
    for entry in entries:
        scores, own = entry.about[part], standings.get(entry.name, Standing())
        own = own if entries[0].name in held else Standing(own.interval)
        stored = wording.bounds(scores) if scores["metric"] == metric else None
        row = {"name": entry.name, "run": entry.about["run"], "value": scores[metric]}
        row |= {"interval": own.interval or stored, "gap_interval": own.gap}
        rows.append(row | {"p_vs_best": own.p_value})
    scores = entries[0].about[part]
    return {"part": part, "rows": scores["rows"], "n": scores["n"], "metric": metric, "runs": rows}


def _conclude(comparisons: list[dict[str, Any]], entries: list[_Entry]) -> list[str]:
    if not comparisons:
        return ["No run has a dev or test score. Train with --cv, --dev or --test."]
    main = comparisons[0]
    (best, *rest), part, metric = main["runs"], main["part"], main["metric"]
    named = {entry.name: entry for entry in entries}
    bounds = f" (95% interval {wording.span(best['interval'])})" if best["interval"] else ""
    score = f"{TITLES[metric]} {figure(best['value'])}{bounds} on {main['n']:,} {part} rows"
    lines = [f"{best['name']} has {score}."]
    dev_rows = {named[row["name"]].about.get("dev", {}).get("rows") for row in main["runs"]}
    if rest and (len(dev_rows) > 1 or None in dev_rows):
        return [
            "These runs share test rows, which pick no run, but no dev rows. So none is the best.",
            "To pick one, train them with one --dev, or with --cv on one data set.",
        ]
    if rest:
        lead = f"{best['name']} is the best of {1 + len(rest)} runs by its dev score"
        later = "To learn what it scores, evaluate it on rows that had no part in this choice."
        lines = [f"{lead}, and has {score}." if part == "test" else f"{lead}. {later}"]
    if not rest and len(entries) > 1:
        return [
            "No two of these runs were scored on the same rows, so none is ranked.",
            "To compare them, train them with one --dev, or with --cv on one data set.",
        ]
    tested = [row for row in rest if row["p_vs_best"] is not None]
    if close := [row["name"] for row in tested if row["p_vs_best"] >= LEVEL]:
        lines.append(f"These rows cannot tell it from {_some(close)}.")
    apart = [row for row in tested if row["p_vs_best"] < LEVEL]
    for side, sign in (("ahead of", -1), ("behind", 1)):
        if names := [row["name"] for row in apart if sign * sum(row["gap_interval"]) > 0]:
            lines.append(f"It is clearly {side} {_some(names)}.")
    if untested := [row["name"] for row in rest if row["p_vs_best"] is None]:
        lines.append(f"It could not be tested against {_some(untested)}.")
    scores = named[best["name"]].about[part]
    if "baseline" in scores and (part == "test" or not rest):
        by = "It" if scores["metric"] == metric else f"By {TITLES[scores['metric']]}, it"
        lines.append(f"{by} is {wording.against_baseline(scores)}.")
    lines += [line for row in main["runs"] for line in _leaks(named[row["name"]], part)]
    if "advice" in scores:
        lines.append(f"{scores['advice']}.")
    if "reason" in scores:
        lines.append(f"Note that {scores['reason']}.")
    if others := [name for name in named if name not in {row["name"] for row in main["runs"]}]:
        lines.append(f"Not scored on these rows, and so not ranked with it: {_some(others)}.")
    return lines


def _leaks(entry: _Entry, part: str) -> list[str]:
    count = entry.run.leaks(part)
    return [wording.leaked(entry.name, count)] if count else []


def _some(names: list[str], most: int = 6) -> str:
    names = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _section(comparison: dict[str, Any], named: dict[str, _Entry]) -> dict[str, Any]:
    from trainers.reports import errors, plots

    part, metric, rows = comparison["part"], comparison["metric"], comparison["runs"]
    entries, title = [named[row["name"]] for row in rows], TITLES[metric]
    header, cells, notes = ["run", title, "95% interval"], [], dict[str, None]()
    if several := len(rows) > 1:
        header += ["against the first", "p"]
    for row, entry in zip(rows, entries, strict=True):
        scores = entry.about[part]
        line = [row["name"], figure(row["value"]), wording.span(row["interval"])]
        if several:
            gap = "-" if row is rows[0] else wording.span(row["gap_interval"], "+")
            line += [gap, wording.p_value(row["p_vs_best"])]
        if scores["metric"] == metric and "baseline" in scores:
            line += [figure(scores["baseline"]), wording.p_value(scores["p_vs_baseline"])]
        else:
            line += ["-", "-"]
        cells.append([*line, _differences(entry, entries)][: len(header) + 2 + several])
        notes |= dict.fromkeys(_leaks(entry, part))
        if "reason" in scores:
            notes[f"{entry.name}: {scores['reason']}."] = None
        if part not in entry.held:
            notes[f"{entry.name} holds no predictions, as a bundle or an older run."] = None
    header += ["baseline", "p vs baseline", *(["differs in"] if several else [])]
    top, baseline = entries[0].about[part], None
    if top["metric"] == metric and "baseline" in top:
        baseline = f"baseline: {top['baseline_name']}", top["baseline"]
    defined = [row for row in rows if row["value"] is not None]
    origins = ", or ".join(dict.fromkeys(wording.scored_rows(each.about[part]) for each in entries))
    section = {
        "title": f"{wording.part_name(part).capitalize()} score"
        + (f"s of {len(rows)} runs" if several else f" of {rows[0]['name']}"),
        "several": several,
        "about": f"On {origins}."
        + (f" Resampled by {top['resampled_by']}." if wording.bounds(top) else ""),
        "scores": (header, cells),
        "notes": list(notes),
        "chart": plots.scores(defined, title, baseline) if defined else None,
        "groups": _by_group(entries, part, metric),
        "lengths": None,
        "metric": title,
    }
    if held := {entry.name: entry.held[part] for entry in entries if part in entry.held}:
        bands = errors.length_bands(next(iter(held.values())).lengths)
        lines = {
            name: [own.predictions.take(band).score(METRICS[metric]) for band in bands.values()]
            for name, own in held.items()
        }
        table = [
            [name, f"{len(band):,}", *(figure(values[number]) for values in lines.values())]
            for number, (name, band) in enumerate(bands.items())
        ]
        drawn = dict(list(lines.items())[: plots.MAX_LINES])
        section["lengths"] = ["characters", "rows", *lines], table
        section["length_chart"] = plots.by_length(list(bands), drawn, title)
    return section


def _differences(entry: _Entry, rivals: list[_Entry]) -> str:
    """The page has no column for the trainer or the encoder."""
    varying = [x for x in ("trainer", "encoder") if len({each.about[x] for each in rivals}) > 1]
    return " ".join(filter(None, [*(entry.about[name] for name in varying), entry.differs]))


def _by_group(entries: list[_Entry], part: str, metric: str) -> Any:
    """The best run's worst groups first."""
    groups = [entry.run.metrics[part].get("groups", {}) for entry in entries]
    names = sorted(groups[0], key=lambda name: -METRICS[metric].key(groups[0][name].get(metric)))
    rows = [
        [name, f"{groups[0][name]['n']:,}", *(figure(own[name].get(metric)) for own in groups)]
        for name in names[:_MAX_GROUPS]
    ]
    header = ["group", "rows", *(entry.name for entry in entries)]
    return {"table": (header, rows), "hidden": len(names) - len(rows)} if rows else None
