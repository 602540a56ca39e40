"""The honesty suite: every trainer, `tune` and `compare`, for every task, at their defaults.

It uses only the documented names, so it runs against any release. $HONESTY_SEEDS sets how many data
sets each case gets; with 4, there are enough to show that the intervals are not too wide either.
"""

import os
from functools import cache, partial

import labelled
import numpy as np
import pytest
from helpers import hasher
from labelled import BAG

import trainers

pytestmark = pytest.mark.slow

SEEDS = int(os.environ.get("HONESTY_SEEDS", 1))
EVERY_TASK = [
    (task, rows) for task in ("score", "class", "multilabel") for rows in ("texts", "pairs")
]
SCORED_PAIRS, SIMILARITIES = [("score", "pairs")], [("score", "pairs"), ("class", "pairs")]
CASES = {
    "cosine": SIMILARITIES,
    "overlap": SIMILARITIES,
    "lstm": SCORED_PAIRS,
    "bilstm": SCORED_PAIRS,
    "ordinal": EVERY_TASK[:2],
    **dict.fromkeys(
        ("linear", "kernel", "forest", "xgboost", "mlp", "siamese", "auto"), EVERY_TASK
    ),
    **dict.fromkeys(("tune", "compare"), EVERY_TASK),
}


def noise(rows, task, count, seed):
    random = np.random.default_rng([seed, EVERY_TASK.index((task, rows))])
    draw = {
        "score": random.random,
        "class": lambda: "ab"[random.integers(2)],
        "multilabel": lambda: [name for name in "ab" if random.integers(2)],
    }[task]
    return [row | {"label": draw()} for row in getattr(labelled, rows)(count, seed)]


def planted(rows, task, count, seed):
    """A real signal, under which a third of the labels are those of other rows."""
    made, random = getattr(labelled, rows)(count, seed, task), np.random.default_rng(seed)
    labels = [
        made[random.integers(count) if random.random() < 1 / 3 else at]["label"]
        for at in range(count)
    ]
    return [row | {"label": label} for row, label in zip(made, labels, strict=True)]


@pytest.fixture(scope="module")
def reports(tmp_path_factory, bert, corpus):
    """A function from a verb and a kind of data to the dev and test scores of all its cases."""
    folder = tmp_path_factory.mktemp("honesty")
    models = {
        "lstm": corpus / "words",
        "bilstm": corpus / "words",
        "siamese": bert,
        "overlap": None,
    }

    def scores(name, train, test, seed):
        given = {"test": test, "shards": folder / "shards", "out": folder / name, "overwrite": True}
        if name == "compare":
            run = trainers.compare([BAG, hasher(dim=16), hasher(version="2")], [], train, **given)[
                "run"
            ]
            return trainers.list_runs(run)[0]
        verb = partial(trainers.tune, "kernel") if name == "tune" else partial(trainers.train, name)
        return verb(train, model=models.get(name, BAG), encode_missing=True, seed=seed, **given)

    @cache
    def of(name, make, count, seeds):
        return [
            scores(name, make(rows, task, count, seed), make(rows, task, 500, 1000 + seed), seed)
            for task, rows in CASES[name]
            for seed in range(seeds)
        ]

    return of


def on_noise(reports, name):
    """Each dev score, with its interval, less chance. For micro-F1 that is the fresh test score."""
    found = []
    for report in reports(name, noise, 40, SEEDS):
        dev, metric = report["dev"], report["dev"]["metric"]
        chance = {"spearman": 0.0, "accuracy": 0.5}.get(metric, report["test"][metric])
        values = dev[metric] or 0.0, dev["interval_low"], dev["interval_high"]
        found.append(np.array(values, float) - chance)
    return np.array(found)


def is_near_zero(gaps, slack):
    """Within three standard errors, and a slack below: a model of fewer rows is a little worse."""
    # A few runs do not show their spread. That of a correlation over 40 rows is 0.16.
    error = 3 * max(gaps.std(), 0.1 if len(gaps) > 4 else 0.16) / len(gaps) ** 0.5
    return -error - slack < gaps.mean() < error


@pytest.mark.parametrize("name", CASES)
def test_on_noise_the_mean_dev_score_is_at_chance(reports, name):
    assert is_near_zero(on_noise(reports, name)[:, 0], 0.05)


@pytest.mark.parametrize(("trainer", "seeds"), [("linear", 20), ("auto", 8)])
def test_choosing_much_from_forty_coin_flips_earns_nothing(trainer, seeds):
    """Classes of pairs have the most to choose, and the mean over all tasks would hide them."""
    given = {"model": BAG, "encode_missing": True}
    runs = [trainers.train(trainer, noise("pairs", "class", 40, x), **given) for x in range(seeds)]
    assert np.mean([run["dev"]["accuracy"] for run in runs]) < 0.56


def test_on_noise_about_one_interval_in_twenty_excludes_chance(reports):
    gaps, lows, highs = np.vstack([on_noise(reports, name) for name in CASES]).T
    above, below = np.mean(lows > 0), np.mean(highs < 0)
    print(f"{len(gaps)} runs: {gaps.mean():+.3f} from chance; {above:.1%} above, {below:.1%} below")
    assert np.isfinite(lows).mean() > 0.8 and gaps.mean() < 0.02
    assert above < 0.05 and above + below < 0.1 and (SEEDS < 4 or above + below > 0.01)


@pytest.mark.parametrize("name", CASES)
def test_on_a_planted_signal_the_dev_score_agrees_with_a_fresh_test_set(reports, name):
    found = reports(name, planted, 150, max(1, SEEDS // 4))
    dev, test = (np.array([x[part][x[part]["metric"]] for x in found]) for part in ("dev", "test"))
    assert test.mean() > 0.35 and is_near_zero(dev - test, 0.03)
