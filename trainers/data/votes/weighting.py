"""Labels that weigh raters by their reliability, which is estimated from the votes alone."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from embedcache.tables import Row
from trainers.data.classes import in_order
from trainers.data.votes.table import Votes, raters_of

_ROUNDS = 100
_TOLERANCE = 1e-4
# Each prior counts as this many votes, so a rater with few votes is taken for a usual one.
_PRIOR_VOTES = 5.0


@dataclass(frozen=True)
class WeightedRow(Row):
    """A row of classes, with their probabilities, from its votes or from a teacher."""

    shares: dict[str, float] = field(default_factory=dict)


def relabel(rows: list[Row], task: str) -> list[Row]:
    """The rows with their weighted labels. Each must have a vote."""
    if not rows:
        return []
    rows = [replace(row, raters=names) for row, names in zip(rows, raters_of(rows), strict=True)]
    votes = Votes.of(rows)
    if task == "score":
        labels = weighted_means(votes).tolist()
        return [replace(row, label=label) for row, label in zip(rows, labels, strict=True)]
    found: list[Row] = []
    each_row = _class_shares(votes) if task == "class" else _multilabel_shares(votes)
    for row, shares in zip(rows, each_row, strict=True):
        label = (
            max(shares, key=shares.__getitem__)
            if task == "class"
            else tuple(in_order(name for name in shares if shares[name] >= 0.5))
        )
        found.append(replace(WeightedRow(**vars(row)), label=label, shares=shares))
    return found


def weighted_means(votes: Votes) -> np.ndarray:
    """Each row's mean vote, less each rater's bias, and weighted by the inverse of their variance.

    EM fits a vote as the row's true score, plus its rater's bias and normal noise.
    """
    values, rows, raters = np.array(votes.values), votes.rows, votes.raters
    shared = np.bincount(rows)[rows] > 1  # A lone vote says nothing about its rater.
    counts = np.bincount(raters, shared) + _PRIOR_VOTES
    bias, variance = np.zeros(len(counts)), np.full(len(counts), values.var())
    means = np.bincount(rows, values) / np.bincount(rows)
    if np.allclose(values, means[rows], rtol=0, atol=1e-9 * np.ptp(values)) or not np.ptp(values):
        return means
    for _ in range(_ROUNDS):
        precision = np.bincount(rows, 1 / variance[raters])
        bias = np.bincount(raters, shared * (values - means[rows])) / counts
        errors = np.square(values - bias[raters] - means[rows]) + 1 / precision[rows]
        usual = errors[shared].mean()
        variance = (np.bincount(raters, shared * errors) + _PRIOR_VOTES * usual) / counts
        weights, before = 1 / variance[raters], means
        means = np.bincount(rows, weights * (values - bias[raters])) / np.bincount(rows, weights)
        if np.abs(means - before).max() < _TOLERANCE * values.std():
            break
    return means.clip(values.min(), values.max())


def dawid_skene(
    items: np.ndarray, raters: np.ndarray, chosen: np.ndarray, copies: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the item, the class and the probability of each class that got a vote on an item.

    The arguments hold each vote's item, rater and class. An item stands for `copies` like it.
    Each rater has a confusion matrix, fitted by EM. Its prior is that rater's overall accuracy,
    with the errors spread as all votes are, and the prior of that accuracy is everyone's. Only
    the cells that occur are held, so the cost does not grow with the number of classes.
    """
    width = int(chosen.max()) + 1
    candidates, voted_for = np.unique(items * width + chosen, return_counts=True)
    item, truth = np.divmod(candidates, width)
    sizes, starts = np.bincount(items), np.flatnonzero(np.diff(item, prepend=-1))
    posterior = voted_for / sizes[item]
    if len(item) == len(sizes):
        return item, truth, posterior
    copies = np.ones(len(sizes)) if copies is None else copies
    informative = copies * (sizes > 1)  # A lone vote says nothing about its rater.

    # Each vote is set against each of its item's candidates.
    options = np.bincount(item)[items]
    vote = np.repeat(np.arange(len(items)), options)
    candidate = np.arange(len(vote)) + np.repeat(
        starts[items] - options.cumsum() + options, options
    )
    rater, said, true = raters[vote], chosen[vote], truth[candidate]
    line = np.unique(rater * width + true, return_inverse=True)[1]
    cell = np.unique(line * width + said, return_inverse=True)[1]
    right, totals = said == true, np.bincount(raters, informative[items])
    habits = np.bincount(chosen, copies[items]) + 1
    spread = habits[said] / (habits.sum() - habits[true])

    for _ in range(_ROUNDS):
        mass = (posterior * informative[item])[candidate]
        hits = np.bincount(rater, mass * right)
        usual = (hits.sum() + 1) / (totals.sum() + 2)
        accuracy = ((hits + _PRIOR_VOTES * usual) / (totals + _PRIOR_VOTES))[rater]
        prior = _PRIOR_VOTES * np.where(right, accuracy, (1 - accuracy) * spread)
        confusion = (np.bincount(cell, mass)[cell] + prior) / (
            np.bincount(line, mass)[line] + _PRIOR_VOTES
        )
        frequency = np.bincount(truth, posterior * copies[item]) + 1
        logits = np.log(frequency[truth]) + np.bincount(candidate, np.log(confusion))
        odds, before = np.exp(logits - np.maximum.reduceat(logits, starts)[item]), posterior
        posterior = odds / np.bincount(item, odds)[item]
        if np.abs(posterior - before).max() < _TOLERANCE:
            break
    return item, truth, posterior


def _class_shares(votes: Votes) -> list[dict[str, float]]:
    marks, classes = votes.marks()
    shares: list[dict[str, float]] = [{} for _ in range(votes.rows[-1] + 1)]
    found = dawid_skene(votes.rows, votes.raters, marks.indices.astype(int))
    for row, number, probability in zip(*(each.tolist() for each in found), strict=True):
        shares[row][classes[number]] = probability
    return shares


def _multilabel_shares(votes: Votes) -> list[dict[str, float]]:
    """Each class of each row is a question of yes or no. Those that nobody chose share an item."""
    width = len({name for vote in votes.values for name in vote})
    questions: list[tuple[int, str | None]] = []
    copies, answers = [], []
    ends = np.bincount(votes.rows).cumsum().tolist()
    raters = votes.raters.tolist()
    for row, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        named = in_order(name for vote in votes.values[start:end] for name in vote)
        for name in [*named, None]:
            item = len(questions)
            answers += [(item, raters[at], name in votes.values[at]) for at in range(start, end)]
            questions.append((row, name))
            copies.append(width - len(named) if name is None else 1)
    items, asked, said = np.array(answers, int).T
    found = dawid_skene(items, asked, said, np.array(copies, float))
    shares: list[dict[str, float]] = [{} for _ in ends]
    for item, answer, probability in zip(*(each.tolist() for each in found), strict=True):
        row, name = questions[item]
        if answer and name is not None:
            shares[row][name] = probability
    return shares
