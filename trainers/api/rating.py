"""`data raters`: each rater against the rest."""

from __future__ import annotations

import logging
import statistics
from typing import Any

import numpy as np

from embedcache import InputError
from embedcache.files import PathLike
from embedcache.tables import Reader, vote_flags
from trainers.auditing import agreement
from trainers.data.pairs import Pairs
from trainers.data.reading import Data, named_sources, read_pairs, take_reader
from trainers.data.votes.labelling import WEIGHTED
from trainers.data.votes.table import Votes
from trainers.data.writing import table_output, write_examples

log = logging.getLogger(__name__)


def raters(
    data: Data,
    *,
    out: PathLike | None = None,
    task: str | None = None,
    reader: Reader | None = None,
    overwrite: bool = False,
    **columns: Any,
) -> dict[str, Any]:
    """Each rater's votes, bias and agreement with the rest, and alpha without them; worst first.

    Keywords such as `rater`, `raters` and `votes` name the columns. `out` gets each example with a
    label that weighs the raters by their reliability.
    """
    output = None if out is None else table_output(out, overwrite, data)
    reader = _with_vote_columns(take_reader(reader, columns, only=True), data)
    pairs = read_pairs(data, reader, WEIGHTED, task=task)
    if bare := [row for row in pairs.rows if not row.ratings]:
        raise InputError(f"{bare[0].place}: there are no votes; leave that data set out.")
    votes = Votes.of(pairs.rows)
    if len(votes.rows) == len(pairs):
        raise InputError(
            "no row has two votes, so raters cannot be compared; have some rows rated twice, or "
            "check --rater."
        )
    alpha = agreement.alpha_of(votes.values, votes.rows, pairs.task)
    found = [
        {"name": name, **figures, "alpha_without": alpha(votes.raters != number)}
        for number, (name, figures) in enumerate(
            zip(votes.names, agreement.against_the_rest(votes, pairs.task), strict=True)
        )
    ]
    found.sort(key=lambda each: (each["agreement"] is None, each["agreement"], each["name"]))
    defined = [each["agreement"] for each in found if each["agreement"] is not None]
    usual = statistics.median(defined) if defined else None
    for each in found:
        each["doubtful"] = bool(usual and each["interval"] and each["interval"][1] < usual / 2)
    if output:
        labels = [list(x) if isinstance(x, tuple) else x for x in pairs.labels.tolist()]
        write_examples(output, pairs, {"weighted_label": labels})
    return {
        "task": pairs.task,
        "n": len(pairs),
        "votes": len(votes.rows),
        "metric": "spearman" if pairs.task == "score" else "kappa",
        "alpha": alpha(np.ones(len(votes.rows), bool)),
        "median_agreement": usual,
        "raters": found,
        **({} if out is None else {"out": str(out)}),
    }


def _with_vote_columns(reader: Reader, data: Data) -> Reader:
    """Where no flag names the raters, a column with a usual name does."""
    options, sources = reader.options, named_sources(data)
    if options.rater or options.raters or options.votes or not sources:
        return reader
    name, source = sources[0]
    if isinstance(source, Pairs) or name == "-":
        return reader
    first = next(Reader(options).pairs(source, False), None)
    if first is None or first.ratings or not (flags := vote_flags(list(first.cells))):
        return reader
    log.info("Reading with %s.", " ".join(f"--{flag} {flags[flag]}" for flag in flags))
    return take_reader(reader, dict(flags))
