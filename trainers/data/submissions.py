"""Writing predictions: beside the user's own columns, or as a shared task's submission."""

from __future__ import annotations

import io
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import InputError, UsageError
from embedcache.files import Output, PathLike
from embedcache.tables import PREDICTION, SUBMISSIONS, check_suffix, write_delimited, write_table
from trainers.data.pairs import Pairs
from trainers.data.scale import to_levels
from trainers.data.writing import write_scored


def check_format(out: PathLike, form: str | None) -> None:
    """Refuse an output whose ending does not suit the submission, or any table."""
    if form not in SUBMISSIONS:
        check_suffix(out)
    elif Path(out).suffix.lower() != (wanted := SUBMISSIONS[form].suffix):
        raise UsageError(f"a {form} submission is a {wanted} file; change --out.")


def write_predictions(
    out: PathLike, pairs: Pairs, scores: np.ndarray, form: str | None = None
) -> None:
    """Write scores beside the pairs' own columns, or as a "comedi" or "semrel" submission.

    CoMeDi's medians are rounded to its levels, as `predict` writes them.
    """
    check_format(out, form)
    output, scores = Output(out, overwrite=True), np.asarray(scores)
    if form is None:
        write_scored(output, [(pairs, {PREDICTION: scores.tolist()})])
        return
    # Unlabelled pairs do not name their subtask. Disagreement starts at 0, and medians at 1.
    medians = pairs.target == "median" if pairs.target else scores.min(initial=1) >= 1
    write_submission(output, pairs, scores, form, np.arange(1, 5) if medians else None)


def write_submission(
    out: Output, pairs: Pairs, scores: np.ndarray, form: str, levels: np.ndarray | None
) -> None:
    if form == "comedi":
        return _write_comedi(out, pairs, scores if levels is None else to_levels(scores, levels))
    if any(row.id is None for row in pairs.rows):
        raise InputError("a semrel submission needs each pair's id; name the column with --id.")
    both, (_, [id], prediction) = zip(pairs.rows, scores.tolist(), strict=True), SUBMISSIONS[form]
    write_table(out, [{id: row.id, prediction: value} for row, value in both])


def _write_comedi(out: Output, pairs: Pairs, scores: np.ndarray) -> None:
    languages: dict[str, list[list[Any]]] = defaultdict(list)
    _, ids, prediction = SUBMISSIONS["comedi"]
    values = scores.astype(int) if (scores == np.round(scores)).all() else scores
    for row, value in zip(pairs.rows, values.tolist(), strict=True):
        if not row.group or not row.cells.keys() >= {*ids}:
            raise InputError(f"{row.place}: a comedi submission needs a CoMeDi folder as its data.")
        identifiers = [row.cells[name] for name in ids]
        languages[Path(row.group).name].append([*identifiers, value])
    with out.writing() as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        for language, rows in languages.items():
            text = io.StringIO()
            write_delimited(text, [[*ids, prediction], *rows], "\t")
            archive.writestr(f"{language}.tsv", text.getvalue())
