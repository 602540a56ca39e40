"""From rows as they were written to rows with labels."""

from __future__ import annotations

import logging
from dataclasses import replace

from embedcache import UsageError
from embedcache.tables import Reader, Row
from trainers.data import classes, numbers
from trainers.data.votes import long_form, weighting
from trainers.data.votes.table import votes_of
from trainers.data.votes.targets import RULES, infer_target

log = logging.getLogger(__name__)

WEIGHTED = "weighted"
TARGETS = (*RULES, WEIGHTED)


def label_rows(
    rows: list[Row], reader: Reader, target: str | None, source: str, task: str | None
) -> tuple[list[Row], str | None]:
    """Return the usable rows, and what their labels are of the votes."""
    hint = "" if task or target else " (for classes, pass --task class or multilabel)"
    if target is not None and not any(row.ratings for row in rows):
        if target != WEIGHTED and task not in (None, "score"):
            raise _makes_scores(task)
        if target == "disagreement" or not reader.options.rater:
            lack = f"--target needs votes, and {source} has none"
            lack = f"{source} has no votes" if target == WEIGHTED else lack
            raise UsageError(f"{lack}; see --rater, --raters and --votes.")
        target = None  # A test set of settled labels.
    if target == WEIGHTED:
        rows = [replace(row, label=None) for row in rows]
    settled = bool(task or target or any(row.ratings for row in rows))
    task = task or ("score" if target in RULES else classes.infer_task(rows, reader))
    if task != "score" and target in RULES:
        raise _makes_scores(task)
    unjoined = bool(rows[0].records) and all(len(row.records) == 1 for row in rows)
    if unjoined:
        rows = [long_form.read_blank(row, task) for row in rows]
    if task != "score":
        rows = classes.parse(rows, reader, task)
    else:
        if rows[0].label is None:
            target = target or "mean"
        elif target is None and reader.options.raters:
            log.warning("The labels are those of --label; --target would make them from --raters.")
        rows = numbers.parse(rows, reader, target is None, hint, settled)
    if unjoined:
        rows = long_form.join(rows, task, source)
    if target == WEIGHTED:
        return weighting.relabel(_with_votes(rows, 1, "weighted label"), task), target
    if task != "score":
        return _by_majority(rows, task), None
    if target is None:
        return rows, infer_target([row.label for row in rows], list(map(votes_of, rows)))
    rule, needed = RULES[target]
    rows = _with_votes(rows, needed, target)
    return [replace(row, label=float(rule(votes_of(row)))) for row in rows], target


def _makes_scores(task: str | None) -> UsageError:
    return UsageError(
        f"--target makes scores, and the task is {task}; drop one of them, or use "
        f"--target {WEIGHTED}."
    )


def _with_votes(rows: list[Row], needed: int, what: str) -> list[Row]:
    if unrated := [row.place for row in rows if len(votes_of(row)) < needed]:
        places = "; ".join(unrated[:5]) + "; ..." * (len(unrated) > 5)
        message = "%d rows have too few votes for a %s and are left out: %s"
        log.warning(message, len(unrated), what, places)
    return [row for row in rows if len(votes_of(row)) >= needed]


def _by_majority(rows: list[Row], task: str) -> list[Row]:
    """A row with no label takes the majority."""
    kept, unrated, tied = [], [], []
    for row in rows:
        if row.label is not None:
            kept.append(row)
        elif votes := votes_of(row):
            label, tie = classes.majority(votes, task)
            tied += [row.place] * tie
            kept.append(replace(row, label=label))
        else:
            unrated.append(row.place)
    if unrated:
        log.warning("%d rows have no votes and are left out, first %s.", len(unrated), unrated[0])
    if tied:
        message = "%d rows' votes are tied, first at %s; each takes its earliest vote as its label."
        log.warning(message, len(tied), tied[0])
    return kept
