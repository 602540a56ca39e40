"""What `auto` tries: a cheap trainer, with some settings, on some of the features."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from trainers.features.sample import Sample
from trainers.models.kernel import EXACT_ROWS

# For scores of pairs, an exact kernel alone sees these. It learns from rows on the same subject.
OF_SUBJECTS = ("vector", "characters")
_OVER_SUBJECTS = {"wide_gamma": 0.3, "penalty": 0.3, "exact_rows": EXACT_ROWS, "landmarks": 3000}
_MAX_BOOSTED_CLASSES = 10  # XGBoost grows a tree for each class in each round.
_MAX_SPACES_ALONE = 8


class Candidate(NamedTuple):
    trainer: str
    changes: dict[str, Any]
    without: tuple[str, ...] = ()  # The features that it does not see.
    space: int | None = None  # The one space whose per-dimension features it sees.

    def view(self, sample: Sample) -> Sample:
        return sample.without(self.without, self.space)

    def described(self, view: Sample) -> dict[str, Any]:
        """What it sees, where that sets it apart from the other candidates."""
        found: dict[str, Any] = {}
        if self.without and self.without != OF_SUBJECTS:
            found["features"] = ",".join(view.names)
        if self.space is not None:
            found["space"] = self.space + 1
        return found


def in_order(train: Sample, classes: int) -> Iterator[Candidate]:
    """As they are tried, for as long as the budget lasts."""
    if train.pairs.paired and not classes:
        return _for_scored_pairs(train)
    return _for_other_tasks(train, classes)


def _for_scored_pairs(train: Sample) -> Iterator[Candidate]:
    unseen = OF_SUBJECTS if train.narrow and {*OF_SUBJECTS} & {*train.names} else ()
    yield Candidate("linear", {}, unseen)
    if unseen:
        yield Candidate("kernel", _OVER_SUBJECTS)
    yield Candidate("ordinal", {}, unseen)
    yield Candidate("kernel", {}, unseen)
    yield Candidate("xgboost", {}, unseen)
    yield Candidate("kernel", {"penalty": 30.0}, unseen)
    yield Candidate("ordinal", {"groups": "joint", "penalty": 0.003}, unseen)
    yield Candidate("linear", {"penalty": 300.0}, unseen)


def _for_other_tasks(train: Sample, classes: int) -> Iterator[Candidate]:
    wide, bags = tuple({name: 0 for name, *_ in train.wide}), tuple(train.sparse)
    if train.x.shape[1]:
        yield Candidate("linear", {}, bags)
    yield Candidate("kernel", {})
    if train.narrow and wide:
        yield Candidate("kernel", {}, wide)
        yield Candidate("linear", {}, wide + bags)
    elif wide and bags:
        yield Candidate("kernel", {"wide_gamma": 3.0}, bags)
        yield Candidate("kernel", {"bag_weight": 0.5}, wide)
    if train.narrow and classes <= _MAX_BOOSTED_CLASSES:
        yield Candidate("xgboost", {}, wide + bags)
    spaces = sorted({space for _, space, _ in train.wide})
    for space in spaces[::-1][:_MAX_SPACES_ALONE] if len(spaces) > 1 else ():
        yield Candidate("kernel", {}, (), space)
