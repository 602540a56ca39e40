"""The kernel's words, weighted by their χ² with the labels."""

import random

import labelled
import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.stats import chi2_contingency

import trainers
from trainers import Scorer
from trainers.features.bags import chi_squared

GIVEN = {"shards": "shards", "model": labelled.BAG, "encode_missing": True}


def wishes(count, seed, told=True):
    """One word in thirteen tells the class, if any does."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        words = [f"w{rng.randrange(60)}x" for _ in range(12)]
        words.insert(rng.randrange(12), "if" if told and number % 2 else f"w{rng.randrange(60)}x")
        rows.append({"text": " ".join(words), "label": f"c{number % 2}"})
    return rows


def test_it_is_in_proportion_to_pearsons_statistic():
    rng = np.random.default_rng(0)
    classes, counts = np.arange(90) % 3, rng.poisson(0.5, (90, 8))
    targets = np.eye(3)[classes]
    true = [chi2_contingency([x @ targets, ~x @ targets]).statistic for x in counts.T > 0]
    found = chi_squared(csr_matrix(counts), targets, np.ones(90))
    assert found / found.sum() == pytest.approx(np.array(true) / sum(true))


@pytest.mark.parametrize("how", [{}, {"exact_rows": 1, "landmarks": 30}])
def test_a_telling_word_is_found_among_many(how):
    def accuracy(power):
        settings = {"chi2_power": power, "penalty": 0.2} | how
        run = trainers.train("kernel", wishes(40, 1), settings=settings, **GIVEN)["run"]
        return trainers.evaluate(Scorer.load(run, model=labelled.BAG), wishes(200, 2))["accuracy"]

    assert accuracy(1.5) > 0.95 > 0.85 > accuracy(0)


@pytest.mark.parametrize("count", [40, 160])
def test_auto_weighs_the_words_with_few_rows_and_with_more(count):
    report = trainers.train("auto", wishes(count, 1), test=wishes(200, 2), **GIVEN)
    assert sum(row["weight"] for row in report["tried"] if row["set"].get("chi2_power")) > 0.5
    assert report["test"]["accuracy"] > 0.95


def test_no_folds_weights_know_its_held_out_labels():
    report = trainers.train("auto", wishes(128, 1, told=False), **GIVEN)
    assert max(row["accuracy"] for row in [*report["tried"], report["dev"]]) < 0.6


@pytest.mark.parametrize("task", ["score", "multilabel"])
def test_other_tasks_take_the_weights_too(task):
    rows, test = labelled.texts(60, 1, task), labelled.texts(90, 2, task)
    report = trainers.train("kernel", rows, test=test, settings={"chi2_power": 1}, **GIVEN)
    assert report["test"][report["test"]["metric"]] > 0.9
