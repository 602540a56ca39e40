"""The bootstrap's quick arithmetic, and the interval and baseline beside each score."""

import labelled
import numpy as np
import pytest
from helpers import cli, hasher, related_pairs, write_csv
from labelled import BAG
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve
from sklearn.pipeline import make_pipeline

import trainers
from embedcache import UsageError
from trainers import Pairs
from trainers.metrics import METRICS
from trainers.predictions import Predictions
from trainers.reports.wording import bounds
from trainers.solvers.thresholds import precision_recall
from trainers.tasks import task_of

KINDS = {
    "graded": "spearman pearson mse alpha",
    "binary": "auc alpha",
    "two": "accuracy macro_f1 f1 auc log_loss",
    "three": "accuracy macro_f1 log_loss",
    "lists": "micro_f1 macro_f1 accuracy log_loss",
}


def guesses(kind, count=60):
    random = np.random.default_rng(0)
    labels = {
        "graded": random.integers(4, size=count) * 1.0,
        "binary": random.integers(2, size=count) * 1.0,
        "two": random.choice([*"ab"], count).tolist(),
        "three": random.choice([*"abc"], count).tolist(),
        "lists": [[name for name in "abc" if random.random() < 0.4] for _ in range(count)],
    }[kind]
    pairs = Pairs.of([f"text {n}" for n in range(count)], labels)
    task = task_of(pairs)
    noisy = (task.truth(pairs) + random.normal(size=task.truth(pairs).shape)).round(1)
    return pairs, Predictions.given(
        task, pairs, task.outputs(noisy, pairs) if task.classes else noisy
    )


@pytest.mark.parametrize(
    ("kind", "metric"), [(kind, name) for kind, names in KINDS.items() for name in names.split()]
)
def test_a_weighted_figure_is_the_metric_of_the_repeated_rows(kind, metric):
    pairs, system = guesses(kind)
    weights = np.random.default_rng(1).poisson(1, (len(pairs), 4))
    found = METRICS[metric].of(system.outcome)(weights.astype(float))
    for value, counts in zip(found, weights.T, strict=True):
        rows = np.repeat(np.arange(len(pairs)), counts)
        assert value == pytest.approx(system.take(rows).scores()[metric])


def test_the_precision_recall_curve_is_scikit_learns():
    pairs, system = guesses("two")
    truth, shares = pairs.labels == "b", system.outputs[:, 1]
    recall, precision, _ = precision_recall(shares, truth)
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
    assert (
        dev["baseline"] < np.log(3)
        and dev["gain_low"] < dev["baseline"] - dev["log_loss"] < dev["gain_high"]
    )
    assert dev["interval_low"] < dev["log_loss"] < dev["interval_high"]
    with pytest.raises(UsageError, match="no metric 'auc'; use one of accuracy, macro_f1, log"):
        trainers.train("linear", labelled.texts(90, 1), metric="auc", **keywords)


def test_few_rows_say_that_they_have_no_interval_and_wrong_folds_are_refused():
    train = ["train", "overlap", "--train", write_csv("a.csv", related_pairs(20, 1))]
    assert "(no interval)" in cli(*train, "--set", "holdout=0.1").out
    assert "95% interval" in cli(*train, "--cv", 4).out
    assert "--dev or --cv" in cli(*train, "--cv", 4, "--dev", "a.csv", code=2).err
    assert "from 2 to 20 folds" in cli(*train, "--cv", 10**9, code=2).err


def test_in_folds_the_cosine_trainer_is_level_with_its_baseline():
    rows = labelled.pairs(150, 1, "score")
    dev = trainers.train("cosine", rows, cv=5, model=BAG, encode_missing=True)["dev"]
    assert dev["spearman"] == pytest.approx(dev["baseline"], abs=1e-4)


def test_the_baseline_of_texts_is_tf_idf_and_a_model_that_loses_to_it_is_told_what_to_try():
    train, test = labelled.texts(90, 1), labelled.texts(60, 2)
    report = trainers.train("linear", train, test=test, model=hasher(), encode_missing=True)
    texts, labels = zip(*map(dict.values, train), strict=True)
    peer = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10)).fit(texts, labels)
    expected = peer.score(*zip(*map(dict.values, test), strict=True))
    for part in (report["dev"], report["test"]):
        assert (part["baseline_name"], part["baseline"]) == (
            "TF-IDF model",
            pytest.approx(expected, abs=0.05),
        )
    shown = cli(
        "evaluate", report["run"], write_csv("a.csv", map(dict.values, test), ("text", "label"))
    ).out
    assert "(TF-IDF), gets" in shown and "The model is clearly worse" in shown
    assert "`kernel` and `auto` read both" in shown


def test_the_commonest_class_may_be_one_that_was_not_trained_on():
    test = [
        row | {"label": "other"} if n % 10 < 6 else row
        for n, row in enumerate(labelled.texts(60, 2))
    ]
    scores = trainers.train(
        "linear", labelled.texts(60, 1), test=test, model=BAG, encode_missing=True
    )["test"]
    assert (scores["baseline_name"], scores["baseline"]) == ("commonest class", 0.6)
    assert scores["gain_low"] < 0 and "advice" in scores
