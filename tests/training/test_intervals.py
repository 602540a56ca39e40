"""The bootstrap's quick arithmetic, and the interval and baseline beside each score."""

from dataclasses import replace

import labelled
import numpy as np
import pytest
from helpers import cli, related_pairs, write_csv
from labelled import BAG
from sklearn.metrics import precision_recall_curve

import trainers
from embedcache import UsageError
from trainers import Pairs
from trainers.data.scale import Scale
from trainers.evaluation import classification, weighted
from trainers.evaluation.weighted import System
from trainers.reports.wording import bounds
from trainers.tasks import task_of

METRICS = {
    "graded": "spearman pearson mse alpha",
    "binary": "auc alpha",
    "two": "accuracy macro_f1 f1 auc log_loss",
    "three": "accuracy macro_f1 log_loss",
    "lists": "micro_f1 macro_f1 accuracy log_loss",
}


def guesses(kind, count=60):
    random = np.random.default_rng(0)
    labels = {
        "graded": random.integers(4, size=count).tolist(),
        "binary": random.integers(2, size=count).tolist(),
        "two": random.choice([*"ab"], count).tolist(),
        "three": random.choice([*"abc"], count).tolist(),
        "lists": [[name for name in "abc" if random.random() < 0.4] for _ in range(count)],
    }[kind]
    pairs = Pairs.of([f"text {n}" for n in range(count)], labels)
    task = task_of(pairs)
    noisy = (task.truth(pairs) + random.normal(size=task.truth(pairs).shape)).round(1)
    return pairs, System(task, task.link(noisy) if task.classes else noisy)


@pytest.mark.parametrize(
    ("kind", "metric"), [(kind, name) for kind, names in METRICS.items() for name in names.split()]
)
def test_a_weighted_figure_is_the_metric_of_the_repeated_rows(kind, metric):
    pairs, system = guesses(kind)
    weights = np.random.default_rng(1).poisson(1, (len(pairs), 4))
    levels = None if system.task.classes else Scale.of(pairs).levels
    found = weighted.figure(metric, system, pairs, levels)(weights.astype(float))
    for value, counts in zip(found, weights.T, strict=True):
        rows = np.repeat(np.arange(len(pairs)), counts)
        assert value == pytest.approx(system.take(rows).score(pairs.take(rows))[metric])


def test_the_precision_recall_curve_is_scikit_learns():
    pairs, system = guesses("two")
    truth, shares = pairs.labels == "b", system.outputs[:, 1]
    recall, precision = classification.precision_recall(shares, truth)
    theirs = precision_recall_curve(truth, shares)
    assert precision == pytest.approx(theirs[0][-2::-1])
    assert recall == pytest.approx(theirs[1][-2::-1])


def test_an_interval_of_accuracy_is_the_binomial_one_and_never_a_point():
    pairs = Pairs.of([f"text {n}" for n in range(400)], ["a", "b"] * 200)
    scores = trainers.evaluate([*pairs.labels[:320], *pairs.labels[320:][::-1]], pairs)
    assert bounds(scores) == pytest.approx([0.8 - 0.039, 0.8 + 0.039], abs=0.008)
    assert (scores["baseline"], scores["baseline_name"]) == (0.5, "commonest class")
    few = pairs.take(slice(30))
    assert bounds(trainers.evaluate(few.labels, few)) == pytest.approx([0.8843, 1], abs=1e-4)


def test_the_rows_order_changes_no_interval():
    pairs, system = guesses("graded")
    backwards = trainers.evaluate(system.outputs[::-1], pairs.take(slice(None, None, -1)))
    assert backwards == pytest.approx(trainers.evaluate(system.outputs, pairs))


def test_the_baseline_is_the_cosine_trainers_score_and_no_gain_is_claimed_over_it():
    data = [labelled.pairs(150, 1, "score"), None, labelled.pairs(80, 2, "score")]
    cosine, linear = (
        trainers.train(name, *data, model=BAG, encode_missing=True) for name in ("cosine", "linear")
    )
    assert cosine["test"]["p_vs_baseline"] > 0.5 and abs(cosine["test"]["gain_high"]) < 1e-3
    test = linear["test"]
    assert test["baseline"] == pytest.approx(cosine["test"]["spearman"], abs=1e-4)
    assert test["p_vs_baseline"] < 0.05 and test["gain_low"] > 0
    assert test["interval_low"] < test["spearman"] < test["interval_high"]
    assert trainers.evaluate(linear["run"], data[2], model=BAG) == pytest.approx(test)


def test_a_metric_where_lower_is_better_has_a_positive_gain():
    keywords = {"model": BAG, "encode_missing": True, "cv": 3}
    dev = trainers.train("linear", labelled.texts(90, 1), metric="log_loss", **keywords)["dev"]
    assert dev["baseline"] == pytest.approx(np.log(3)) and dev["gain_low"] > 0
    assert dev["interval_low"] < dev["log_loss"] < dev["interval_high"]
    with pytest.raises(UsageError, match="no metric 'auc'; use one of accuracy, macro_f1, log"):
        trainers.train("linear", labelled.texts(90, 1), metric="auc", **keywords)


def test_folds_do_not_flatter_labels_that_are_noise():
    random = np.random.default_rng(0)
    pairs = trainers.read_pairs(labelled.pairs(150, 1, "score"))
    noise = Pairs([replace(row, label=random.random()) for row in pairs.rows])
    settings = {"trees": 10, "min_leaf": 1, "features": "learned,topic,diff"}
    dev = trainers.train("forest", noise, cv=3, model=BAG, encode_missing=True, settings=settings)
    assert (dev["dev"]["n"], dev["dev"]["folds"]) == (150, 3)
    assert dev["dev"]["interval_low"] < 0 < dev["dev"]["interval_high"]


def test_few_rows_say_that_they_have_no_interval_and_wrong_folds_are_refused():
    train = ["train", "overlap", "--train", write_csv("a.csv", related_pairs(20, 1))]
    assert "(no interval)" in cli(*train).out
    assert "95% interval" in cli(*train, "--cv", 4).out
    assert "--dev or --cv" in cli(*train, "--cv", 4, "--dev", "a.csv", code=2).err
    assert "from 2 to 20 folds" in cli(*train, "--cv", 10**9, code=2).err


def test_in_folds_the_cosine_trainer_is_level_with_its_baseline():
    rows = labelled.pairs(150, 1, "score")
    dev = trainers.train("cosine", rows, cv=5, model=BAG, encode_missing=True)["dev"]
    assert dev["spearman"] == pytest.approx(dev["baseline"], abs=1e-4)
