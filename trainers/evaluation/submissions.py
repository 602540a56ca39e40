"""Writing predictions: beside the user's own columns, or as a shared task's submission."""

from __future__ import annotations

import csv
import io
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import InputError, UsageError
from embedcache.files import PathLike, staged
from embedcache.tables import check_suffix, defuse, write_table
from trainers.data.pairs import Pairs
from trainers.data.writing import write_scored


def check_format(out: PathLike, form: str | None) -> None:
    wanted = {"comedi": ".zip", "semrel": ".csv"}.get(form or "")
    if wanted is None:
        check_suffix(out)
    elif Path(out).suffix.lower() != wanted:
        raise UsageError(f"a {form} submission is a {wanted} file; change --out.")


def write_predictions(
    out: PathLike, pairs: Pairs, scores: np.ndarray, form: str | None = None
) -> None:
    """Write scores beside the pairs' own columns, or as a "comedi" or "semrel" submission."""
    check_format(out, form)
    if form == "comedi":
        _write_comedi(out, pairs, scores)
    elif form == "semrel":
        if any(row.id is None for row in pairs.rows):
            raise InputError("a semrel submission needs each pair's id; name the column with --id.")
        both = zip(pairs.rows, scores.tolist(), strict=True)
        write_table(out, [{"PairID": row.id, "Pred_Score": value} for row, value in both])
    else:
        write_scored(out, [(pairs, {"prediction": scores})])


def _write_comedi(out: PathLike, pairs: Pairs, scores: np.ndarray) -> None:
    languages: dict[str, list[list[Any]]] = defaultdict(list)
    whole = (scores == np.round(scores)).all()
    for row, value in zip(
        pairs.rows, (scores.astype(int) if whole else scores).tolist(), strict=True
    ):
        if not row.group or "identifier1" not in row.cells:
            raise InputError(f"{row.place}: a comedi submission needs a CoMeDi folder as its data.")
        identifiers = [defuse(row.cells[name]) for name in ("identifier1", "identifier2")]
        languages[Path(row.group).name].append([*identifiers, value])
    with staged(out) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        for language, rows in languages.items():
            text = io.StringIO()
            writer = csv.writer(text, delimiter="\t", lineterminator="\n")
            writer.writerows([["identifier1", "identifier2", "prediction"], *rows])
            archive.writestr(f"{language}.tsv", text.getvalue())
