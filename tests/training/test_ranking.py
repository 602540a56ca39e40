"""Ranking within queries, matching with a rare class, and each label's own threshold."""

import pickle
import random
from itertools import permutations

import labelled
import numpy as np
import pytest
import pytrec_eval
from helpers import WORDS

import trainers
from embedcache import UsageError
from trainers import Scorer
from trainers.features.records import compare
from trainers.solvers.thresholds import for_f1

TREC = {"map": "map", "mrr": "recip_rank", "ndcg": "ndcg"}
GIVEN = {"model": labelled.BAG, "encode_missing": True}


def trec_eval(gains, scores):
    """It orders ties by the rows' names, so this is the mean over every way to name them."""
    names = [list(map(str, each)) for each in permutations(range(len(gains)))]
    truth, run = (
        {str(n): dict(zip(own, values, strict=True)) for n, own in enumerate(names)}
        for values in (gains, scores)
    )
    found = pytrec_eval.RelevanceEvaluator(truth, {*TREC.values()}).evaluate(run).values()
    return {ours: np.mean([each[theirs] for each in found]) for ours, theirs in TREC.items()}


@pytest.mark.parametrize(("grades", "ties"), [(2, False), (2, True), (4, True)])
def test_the_values_are_trec_evals(grades, ties):
    rng, rows, expected = random.Random(0), [], []
    for query in range(40):
        gains = [rng.choice([0, *range(grades)]) for _ in range(rng.randint(1, 5))]
        scores = [rng.choice([0.25, 0.5, 0.75]) if ties else rng.random() for _ in gains]
        expected += [trec_eval(gains, scores)] * any(gains)
        rows += [
            {"text_a": f"q{query}", "text_b": f"a{n}", "score": gain, "found": found}
            for n, (gain, found) in enumerate(zip(gains, scores, strict=True))
        ]
    rng.shuffle(rows)
    report = trainers.evaluate([row["found"] for row in rows], rows, metric="map")
    for name in TREC:
        assert report[name] == pytest.approx(np.mean([each[name] for each in expected]))
    assert (report["queries"], report["queries_left_out"]) == (len(expected), 40 - len(expected))
    error = np.std([each["map"] for each in expected], ddof=1) / len(expected) ** 0.5
    assert report["resampled_by"] == "query"
    assert report["interval_high"] - report["interval_low"] == pytest.approx(4 * error, rel=0.15)


def answers(count, seed):
    """One answer in six has words of its question, and every fifth question has none such."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        asked = rng.sample(WORDS, 4)
        for place in range(6):
            right = place == 0 and number % 5 > 0
            words = asked[:2] * right + rng.sample(WORDS, 8 - 2 * right)
            rng.shuffle(words)
            pair = {"text_a": " ".join(asked), "text_b": " ".join(words)}
            rows.append(pair | {"label": int(right)})
    return rows


@pytest.mark.parametrize("trainer", ["linear", "auto"])
def test_a_run_ranks_by_its_metric_and_keeps_it(trainer):
    test, settings = answers(30, 2), {"holdout": 0.2}
    report = trainers.train(
        trainer, answers(50, 1), test=test, metric="mrr", settings=settings, **GIVEN
    )
    assert report["test"]["mrr"] > 0.6 and report["test"]["queries_left_out"] == 6
    assert "block" in report["dev"]["split_by"] and all("mrr" in x for x in report.get("tried", ()))
    again = trainers.evaluate(report["run"], test, model=labelled.BAG)
    assert again["metric"] == "mrr" and again["mrr"] == pytest.approx(report["test"]["mrr"])
    page = trainers.report([report["run"]], "report.html")
    low, _ = page["comparisons"][0]["runs"][0]["interval"]
    assert low == pytest.approx(report["test"]["interval_low"])


def test_rows_without_queries_are_refused():
    for rows in (labelled.pairs(20, 1), [{"text": f"t{n}", "label": n % 2} for n in range(20)]):
        with pytest.raises(UsageError, match="name the queries' column with --block"):
            trainers.train("linear", rows, metric="map", **GIVEN)


def test_f1_moves_the_threshold_of_a_rare_class_and_no_other_metric_does():
    def rows(seed):
        rng = random.Random(seed)
        given = labelled.texts(900, seed)
        rare = (x["label"] == "billing" and rng.random() < 0.35 for x in given)
        return [row | {"label": int(hit)} for row, hit in zip(given, rare, strict=True)]

    given = {"test": rows(2), "settings": {"holdout": 0}, **GIVEN}
    plain, tuned = (trainers.train("linear", rows(1), metric=x, **given) for x in ("auc", "f1"))
    assert plain["threshold"] == 0.5 and 0.05 < tuned["threshold"] < 0.35
    assert tuned["test"]["f1"] > 0.42 and plain["test"]["f1"] < 0.25


def test_a_class_has_its_own_threshold_only_as_far_as_its_rows_bear_it_out():
    rng = np.random.default_rng(0)
    shares = rng.beta([0.3, 0.3, 2, 0.1], [0.3, 0.3, 14, 100], (4000, 4))
    shared, own = for_f1(shares, rng.random(shares.shape) < shares)
    # With calibrated probabilities, the best threshold is half of the best F1.
    assert own[0] == pytest.approx(0.42, abs=0.08) and own[2] == pytest.approx(0.14, abs=0.05)
    assert own[3] == shared > own[2]


def test_a_given_threshold_replaces_each_classs_own():
    run = trainers.train("linear", labelled.texts(90, 1, "multilabel"), **GIVEN)["run"]
    own, given = (pickle.loads(pickle.dumps(Scorer.load(run, threshold=x))) for x in (None, 0.9))
    assert own.thresholds == Scorer.load(run).thresholds and list(own.thresholds) == own.classes
    assert (given.thresholds, given.threshold) == ({}, 0.9)


def test_codes_and_units_agree_whatever_their_spelling_and_conflict_when_they_differ():
    first = "Phone KX-TG9341, 16 GB, 49.99"
    same, other = compare(first, "kxtg9341 phone 16GB 52.00"), compare(first, "KX-TG9372 32 GB")
    assert same == compare("kxtg9341 phone 16GB 52.00", first)
    found, agreeing, conflicting = 3, -4, -3
    assert same[found] > 0 == other[found]
    assert same[agreeing] > 0 == other[agreeing] and other[conflicting] > 0 == same[conflicting]


@pytest.mark.parametrize("metric", ["map", "f1"])
def test_it_asks_which_class_to_find_where_the_later_one_is_the_commoner(metric):
    rows = [
        {"query": f"q{n // 3}", "document": f"d{n}", "label": "no match" if n % 3 else "match"}
        for n in range(24)
    ]
    shares = np.array([[0.1, 0.9] if n % 3 else [0.9, 0.1] for n in range(24)])
    with pytest.raises(UsageError, match="--positive"):
        trainers.train("overlap", rows, metric=metric, settings={"holdout": 0})
    with pytest.raises(UsageError, match="--positive"):
        trainers.evaluate(shares, rows, metric=metric)
    settings = {"holdout": 0, "positive": "match"}
    assert trainers.train("overlap", rows, metric=metric, settings=settings)["positive"] == "match"
    assert trainers.evaluate(shares, rows, metric=metric, positive="match")[metric] == 1
