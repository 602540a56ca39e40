"""The reasons to look at a row. Each ranks the rows, and says what it saw in one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np

from embedcache.tables import Row
from trainers.data.pairs import Pairs
from trainers.data.votes.targets import disagreement
from trainers.dataset import Dataset
from trainers.predictions import Predictions
from trainers.tasks import Classes, Scores

_SPLIT_SCORES = 0.25  # Scores are split where two differ by this share of the scale, on average.
_FAR_SCORES = 2.0  # A score is far where its error is this many times the root mean square.
_NEAR = 0.9  # The cosine, between centred vectors, from which two texts are near-duplicates.
_MAX_VOTES_SHOWN = 12


@dataclass(frozen=True)
class Doubt:
    name: str
    strength: np.ndarray  # for each row; higher is looked at first
    holds: np.ndarray  # the rows of which the reason is true
    describe: Callable[[int], str]


def shown(label: Any) -> str:
    if isinstance(label, float):
        return f"{label:.3g}" if abs(label) < 100 else f"{label:.0f}"
    return label if isinstance(label, str) else "+".join(label) or "none"


def split_votes(pairs: Pairs, task: str) -> Doubt:
    """By the mean distance between two of a row's votes, from 0 to 1."""
    if task == "score":
        width = float(np.ptp([vote for cast in pairs.votes for vote in cast] or [0])) or 1.0
        spread = [disagreement(cast) / width if len(cast) > 1 else 0 for cast in pairs.votes]
    else:
        spread = [
            fmean([_distance(*two) for two in combinations(cast, 2)] or [0]) for cast in pairs.votes
        ]
    strength = np.round(spread, 9)
    holds = strength >= _SPLIT_SCORES if task == "score" else strength > 0
    return Doubt("split votes", strength, holds, lambda at: _tally(pairs.rows[at]))


def _distance(first: Any, second: Any) -> float:
    if first == second or isinstance(first, str):
        return float(first != second)
    return 1 - len({*first} & {*second}) / len({*first, *second})


def _tally(row: Row) -> str:
    names = row.raters or [None] * len(row.ratings or ())
    cast = [(name, x) for name, x in zip(names, row.ratings or (), strict=True) if x is not None]
    if row.raters and len(cast) <= _MAX_VOTES_SHOWN:
        return ", ".join(f"{name} {shown(vote)}" for name, vote in cast)
    counts = Counter(vote for _, vote in cast).most_common(_MAX_VOTES_SHOWN)
    return ", ".join(f"{count} for {shown(vote)}" for vote, count in counts)


def far_labels(pairs: Pairs, known: np.ndarray, found: Predictions) -> Doubt:
    """By a score's error, or by how improbable the label is (its self-confidence)."""
    task, outputs = found.task, found.outputs
    truth = np.zeros_like(outputs)
    truth[known] = task.truth(pairs.take(known))
    if isinstance(task, Classes):
        holds = (task.predicted(outputs) != (truth > 0)).any(axis=1)
        chances = np.where(truth > 0, outputs, 1 - outputs)
        own = chances.prod(axis=1) if task.name == "multilabel" else (outputs * truth).sum(axis=1)
        strength = -own
    else:
        strength = np.abs(outputs - truth)
        holds = strength > _FAR_SCORES * np.sqrt(np.square(strength[known]).mean())

    def describe(at: int) -> str:
        label, [predicted] = shown(pairs.rows[at].label), task.decide(outputs[at : at + 1])
        if task.name == "score":
            return f"labelled {label}, predicted {shown(predicted)}"
        if task.name == "multilabel":
            worst = chances[at].argmin()
            state = "labelled" if truth[at, worst] else "not labelled"
            return f"{task.classes[worst]} is {state}, with probability {outputs[at, worst]:.2f}"
        other = f", predicted {predicted} ({outputs[at, task.classes.index(predicted)]:.2f})"
        return f"labelled {label} (probability {own[at]:.2f})" + other * bool(holds[at])

    return Doubt("far from the prediction", strength, holds & known, describe)


def uncertain(found: Predictions, asked: np.ndarray, spread: np.ndarray | None) -> Doubt:
    """By the margin to another decision. `spread` is the disagreement that a run expects.

    Other scores go by the greatest variance that a score on a bounded scale can have at its mean.
    """
    task, outputs = found.task, found.outputs
    if isinstance(task, Scores):
        low, high = task.scale.low, task.scale.high
        strength = (outputs - low) * (high - outputs) if spread is None else spread
    elif task.threshold is not None:
        cuts = task.thresholds or [task.threshold] * len(task.classes)
        margins = np.abs(outputs - cuts)
        closest = margins.argmin(axis=1)
        if task.positive:
            closest[:] = task.classes.index(task.positive)
        strength = -margins[np.arange(len(asked)), closest]
    else:
        best = np.sort(outputs, axis=1)
        strength = best[:, -2] - best[:, -1]

    def describe(at: int) -> str:
        if isinstance(task, Scores):
            if spread is None:
                return f"predicted {shown(outputs[at])}, far from both ends of the scale"
            return f"two raters are expected to differ by {shown(spread[at])}"
        if task.threshold is not None:
            name, chance = task.classes[closest[at]], outputs[at, closest[at]]
            return (
                f"{name} has probability {chance:.2f}, and the threshold is {cuts[closest[at]]:.2g}"
            )
        two = np.argsort(-outputs[at], kind="stable")[:2]
        return " or ".join(f"{task.classes[each]} ({outputs[at, each]:.2f})" for each in two)

    return Doubt("uncertain", strength, asked, describe)


def without_near_duplicates(order: list[int], data: Dataset) -> Iterator[int]:
    """Pass over each row whose texts are all near those of an earlier one."""
    keys, seen = data.pairs.hashes[:, 0].tolist(), set[Any]()
    # Some encoders put all texts within a narrow cone, so the mean is taken out.
    vectors = np.hstack([np.empty((len(data.texts), 0), np.float32), *data.tables.values()])
    vectors -= vectors.mean(axis=0)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    chosen = np.empty((len(order), data.sides.shape[1], vectors.shape[1]), np.float32)
    for at in order:
        own, earlier = vectors[data.sides[at]], chosen[: len(seen)]
        cosines = (np.einsum("nsd,sd->ns", earlier, each) for each in (own, own[::-1])[: len(own)])
        if keys[at] not in seen and not any((x.min(axis=1) >= _NEAR).any() for x in cosines):
            chosen[len(seen)] = own
            seen.add(keys[at])
            yield at
