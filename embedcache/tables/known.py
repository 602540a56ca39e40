"""Known data sets' columns and scales, for reading their files and writing their submissions."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_NUMBER = re.compile(r"\s*[-+]?(\d*[.,])?\d+\s*")


class Layout(NamedTuple):
    """What a data set's files do not say about themselves."""

    columns: tuple[str, ...]  # They identify its header, or stand in for a missing one.
    labels: tuple[str, ...]
    scale: tuple[float, float] | None = None
    quoting: bool = True
    assembled: bool = False  # Its rows are joined from several files, and keep only `columns`.


class Submission(NamedTuple):
    """A shared task's file of predictions."""

    suffix: str
    ids: tuple[str, ...]
    prediction: str


USE_PAIR = ("identifier1", "identifier2")
_SENTENCES = ("sentence1", "sentence2")

SEMREL = Layout(("PairID", "Text"), ("Score",), (0.0, 1.0))
SICK = Layout(("relatedness_score",), ("relatedness_score",), (1.0, 5.0))
MRPC = Layout(("Quality", "#1 String", "#2 String"), ("Quality",), quoting=False)
BARE_PAIRS = Layout((*_SENTENCES, "score"), ("score",))
BARE_MATCHES = Layout((*_SENTENCES, "label"), ())  # Only 0 and 1, which may well be classes
_STS_COLUMNS = ("genre", "file", "year", "number", "score", *_SENTENCES, "origin1", "origin2")
STS_BENCHMARK = Layout(_STS_COLUMNS, ("score",), (0.0, 5.0), quoting=False)
STS_YEAR = Layout(("id", *_SENTENCES), ("score",), (0.0, 5.0), assembled=True)
_USE_LABELS = ("median_cleaned", "mean_disagreement_cleaned")
WORD_USES = Layout((*USE_PAIR, "lemma", "language"), _USE_LABELS, (1.0, 4.0), assembled=True)
WORD_IN_CONTEXT = Layout(("lemma", "pos"), ("label",), (0.0, 1.0), assembled=True)

# The columns of parallel lists, of votes and of who cast them, in the LeWiDi data sets.
VOTE_LISTS = ("annotations", "annotators")

PREDICTION = "prediction"
PROBABILITY = "p_"  # Before the name of a class, or a level of a scale.

SUBMISSIONS = {
    "comedi": Submission(".zip", USE_PAIR, PREDICTION),  # It holds a TSV for each language.
    "semrel": Submission(".csv", SEMREL.columns[:1], "Pred_Score"),
}
PREDICTION_COLUMNS = (PREDICTION, SUBMISSIONS["semrel"].prediction, "predicted", "pred")


def is_number(cell: Any) -> bool:
    return bool(_NUMBER.fullmatch(str(cell)))


def headless_layout(rows: Sequence[Sequence[Any]]) -> Layout | None:
    """The layout of a file that begins with data, if it is a known one."""
    if rows and len(rows[0]) > 5 and str(rows[0][0]).startswith("main-") and is_number(rows[0][4]):
        return STS_BENCHMARK
    bare = all(list(map(is_number, row[:4])) == [False, False, True] for row in rows[:2])
    if not (rows and bare):
        return None
    matches = all(str(cell).strip() in ("0", "1") for row in rows for cell in row[2:])
    return BARE_MATCHES if matches else BARE_PAIRS
