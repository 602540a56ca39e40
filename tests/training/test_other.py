"""The answer for rows that fit no class."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, read_csv, write_csv
from labelled import NAMED, TOPICS, dataset, pairs, strays, texts

import trainers
from embedcache import InputError, UsageError
from trainers import Scorer
from trainers.runs.held_out import HeldOut
from trainers.runs.record import Run
from trainers.steps import scope
from trainers.tasks.other import WithOther

TRAIN, TEST = texts(300, 1), texts(900, 2) + strays(300, 3)


def train(rows=TRAIN, trainer="linear", **keywords):
    how = {"shards": "shards", "model": NAMED, "encode_missing": True, "progress": False}
    return trainers.train(trainer, rows, **how | {"test": TEST, "other": "none"} | keywords)


@pytest.mark.parametrize(("trainer", "coverage"), [("linear", None), ("auto", 0.8)])
def test_strays_are_turned_away_with_no_example_at_the_asked_coverage(trainer, coverage):
    found = train(texts(900, 1), trainer, coverage=coverage, settings={"holdout": 0})["test"]
    assert found["other"]["coverage"] == pytest.approx(coverage or 0.95, abs=0.03)
    assert found["other"]["recall"] > 0.9 and found["other"]["auc"] > 0.97
    assert found["accuracy"] > found["baseline"]


def test_a_row_of_an_unknown_class_that_is_turned_away_is_no_error():
    test = texts(30, 2) + [row | {"label": "off topic"} for row in strays(30, 3)]
    report = train(test=test)
    folder = Path(report["run"])
    held = HeldOut.read(folder, Run.read(folder), "test")
    assert held.predictions.wrong.mean() == pytest.approx(1 - report["test"]["accuracy"])
    listed = {(x["label"], x["prediction"]) for x in held.worst(only_errors=True).values()}
    assert "none" in held.predictions.decided[30:] and ("off topic", "none") not in listed


def test_examples_of_none_of_these_are_used():
    def near(count, seed):
        return [{"text": f"{row['text']} QQ", "label": "None"} for row in texts(count, seed)]

    test = texts(300, 2) + near(150, 4)
    without, given = (
        train(rows, test=test)["test"]["other"] for rows in (TRAIN, TRAIN + near(90, 5))
    )
    assert given["name"] == "None" and given["auc"] > without["auc"] + 0.03
    assert given["coverage"] == pytest.approx(0.95, abs=0.05)


def test_dev_rows_set_the_cut_and_are_scored_with_the_cut_of_the_others():
    def further_off(count, seed):
        return [
            row | {"text": f"{row['text']} far{n} off{n}"}
            for n, row in enumerate(texts(count, seed))
        ]

    dev, test = further_off(400, 4) + strays(30, 6), further_off(600, 5)
    assert train(test=test)["test"]["other"]["coverage"] < 0.9
    report = train(dev=dev, test=test)
    for part in ("dev", "test"):
        assert report[part]["other"]["coverage"] == pytest.approx(0.95, abs=0.03)
    with pytest.raises(InputError, match="had a part in training"):
        trainers.evaluate(Scorer.load(report["run"], model=NAMED), dev)


def test_a_scorer_answers_with_the_name_where_its_probability_is_above_a_half():
    scorer = pickle.loads(pickle.dumps(Scorer.load(train(test=None)["run"], model=NAMED)))
    rows = [row["text"] for row in TEST[::10]]
    shares, said = scorer.probabilities(rows), np.array(scorer.predict(rows))
    assert scorer.classes == [*TOPICS, "none"] and np.allclose(shares.sum(axis=1), 1)
    assert ((shares[:, -1] > 0.5) == (said == "none")).all() and 20 < (said == "none").sum() < 45


def test_a_file_of_predictions_scores_as_its_run(bert):
    inside = [row for row in texts(90, 1) if row["label"] != "returns"]
    for name, rows in (("train", inside), ("test", texts(60, 2))):
        write_csv(f"{name}.csv", [row.values() for row in rows], ("text", "label"))
    given = "--train", "train.csv", "--test", "test.csv", "--model", bert, "--encode-missing"
    assert "train with --other returns" in cli("train", "linear", *given).err
    result = cli("train", "linear", *given, "--other", "else", "--out", "run")
    assert "count as 'else'" in result.err and "In-scope rows: accuracy" in result.out
    cli("predict", "run", "test.csv", "--out", "said.csv")
    first = read_csv("said.csv")[0]
    assert float(first["in_scope"]) == pytest.approx(1 - float(first["p_else"]))
    of_run, of_file = (cli("evaluate", x, "test.csv", "--json").json for x in ("run", "said.csv"))
    assert of_file["other"] == pytest.approx(of_run["other"]) and of_run["other"]["n"] == 20
    cli("report", "run", "--out", "report.html")
    with open("report.html", encoding="utf-8") as page:
        assert "as the cut moves" in page.read()


def test_a_sample_of_the_training_rows_keeps_a_rare_class(monkeypatch):
    monkeypatch.setattr(scope, "MAX_ROWS", 100)
    rows = [x for n, x in enumerate(texts(1500, 1)) if x["label"] != "returns" or n < 30]
    for seed in range(3):
        report = train(rows, test=None, seed=seed, settings={"holdout": 0})
        rare = [row["text"] for row in rows if row["label"] == "returns"]
        assert "none" not in Scorer.load(report["run"], model=NAMED).predict(rare)


def test_a_class_with_one_row_does_not_lower_the_cut():
    labels = [*"ab" * 20, *(f"lone {n}" for n in range(6))]
    vectors = np.eye(8, dtype="f4")[[0, 1] * 20 + [*range(2, 8)]]
    data = dataset([f"text {n}" for n in range(46)], labels, vectors)
    task = WithOther.beside(data.task, "none", None)
    assert scope.Scope.fit(["space"], {}, data, task, 0).arrays["cut"] == pytest.approx(2)


def test_names_alone_take_their_cut_from_dev_rows():
    report = train(None, classes=list(TOPICS), dev=texts(300, 4))
    assert report["test"]["other"]["coverage"] == pytest.approx(0.95, abs=0.04)
    assert report["test"]["other"]["auc"] > 0.7


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"rows": texts(3, 1), "classes": list(TOPICS)}, "no class has two"),
        ({"coverage": 1.0}, "between 0 and 1"),
        ({"other": None, "coverage": 0.9}, "goes with --other"),
        ({"settings": {"threshold": 0.4}}, "see --coverage"),
        ({"rows": texts(30, 1, "multilabel"), "test": None}, "one class each"),
        ({"rows": pairs(30, 1), "test": None}, "are pairs"),
        ({"rows": TRAIN[::3] + strays(9, 1)}, "two classes besides"),
        ({"rows": None, "classes": list(TOPICS)}, "needs labelled rows"),
        ({"trainer": "kernel", "settings": {"features": "words"}}, "reads no cached vectors"),
    ],
)
def test_what_cannot_have_such_an_answer_is_refused(keywords, message):
    with pytest.raises(UsageError, match=message):
        train(**keywords)


def test_an_array_of_probabilities_scores_as_its_scorer():
    scorer = Scorer.load(train(test=None)["run"], model=NAMED)
    shares = scorer.probabilities([row["text"] for row in TEST])
    of_array, of_run = (trainers.evaluate(x, TEST, other="none") for x in (shares, scorer))
    assert of_array["other"] == pytest.approx(of_run["other"])


def test_a_predicted_class_that_no_row_has_is_not_taken_for_none_of_these():
    rows = [{"text": x, "label": x} for x in ("billing", "delivery", "none")]
    found = trainers.evaluate(["billing", "delivery", "returns"], rows, other="none")
    assert found["accuracy"] == pytest.approx(2 / 3) and found["other"]["recall"] == 0
    with pytest.raises(InputError, match="no prediction"):
        trainers.evaluate(["x", "y", "z"], rows, other="none")


@pytest.mark.parametrize("calibrate_to", ["labels", "votes"])
def test_outvoted_votes_for_none_of_these_leave_the_classifier_as_it_is(calibrate_to):
    def probabilities(third):
        rows = [
            {"text": row["text"], "votes": [*[row["label"]] * 2, third(n) or row["label"]]}
            for n, row in enumerate(TRAIN[:60])
        ]
        settings = {"holdout": 0, "calibrate_to": calibrate_to}
        report = train(rows, test=None, votes="votes", settings=settings)
        return Scorer.load(report["run"], model=NAMED).probabilities(["ban bal", "bat mis"])

    assert np.allclose(probabilities(lambda n: n % 2 and "none"), probabilities(lambda n: None))


def test_the_answer_may_be_among_the_classes_and_be_a_number(caplog):
    caplog.set_level("INFO")
    assert train(classes=[*TOPICS, "-1"], other=-1, test=None)["classes"] == [*TOPICS, "-1"]
    assert "by its name alone" not in caplog.text
    rows = TRAIN + strays(9, 1, "9")
    assert train(rows, classes=[*TOPICS], other=9.0, task="class", test=None)["other"] == "9"
