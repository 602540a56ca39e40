"""Classes, from the labels that people write to the figures and files that they get."""

import json
import re
from collections import Counter
from pathlib import Path

import labelled
import numpy as np
import pytest
from helpers import WORDS, cli, read_csv, write_csv
from sklearn import metrics

import trainers
from embedcache import Cache, InputError, UsageError
from trainers import Pairs, Scorer
from trainers.solvers import calibration
from trainers.solvers.links import Softmax

GIVEN = {"shards": "shards", "model": labelled.BAG, "encode_missing": True}


def saved(name, rows):
    """The rows as a file, with their vectors in ./shards."""
    texts = [text for row in trainers.read_pairs(rows, labels=False).rows for text in row.texts]
    Cache("shards", labelled.BAG).encode(texts)
    return write_csv(name, [row.values() for row in rows], list(rows[0]))


def noisy(count, seed):
    """Two classes, a quarter of them "spam", with one label in six flipped."""
    rng = np.random.default_rng(seed)
    return [
        row | {"label": "spam" if (row["label"] == "billing") ^ (rng.random() < 1 / 6) else "ham"}
        for row in labelled.texts(count, seed)
    ]


def labels_of(cells, **keywords):
    rows = [{"text": f"text {number}", "label": cell} for number, cell in enumerate(cells)]
    return trainers.read_pairs(rows, **keywords).labels.tolist()


@pytest.mark.parametrize(
    ("cells", "task", "expected"),
    [
        (["yes", " no ", "yes"], None, ["yes", "no", "yes"]),
        (["yes", "no"], "score", [1, 0]),
        ([True, "F"], None, ["True", "F"]),
        ([True, "F"], "score", [1, 0]),
        (["2", 1.0, "3.0"], "class", ["2", "1", "3"]),
        ([["b", "a"], [], None, ["a"]], None, [("a", "b"), (), (), ("a",)]),
        (
            ["['b', 'a']", '["a"]', "[a, b]", "['a' 'b c']"],
            None,
            [("a", "b"), ("a",), ("a", "b"), ("a", "b c")],
        ),
        (["b, a", "a|b", "a;b", "a", ""], "multilabel", [("a", "b")] * 3 + [("a",), ()]),
        ([[0, 1, 1], [0, 0, 0], [1, 0, 0]], None, [("1", "2"), (), ("0",)]),
    ],
)
def test_labels_are_read_as_people_write_them(cells, task, expected):
    assert labels_of(cells, task=task) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "high"], 'row 2: score "high" is not a number .* --task class'),
        (["low", "2", "high"], 'row 1: the label "2" is a number, and most are words'),
        (["low", "", "high"], "row 1: the label is empty"),
    ],
)
def test_a_doubtful_label_is_named_with_its_place(cells, message):
    with pytest.raises(InputError, match=message):
        labels_of(cells)


def test_one_row_of_a_class_and_an_unseen_class_get_a_warning(caplog):
    train, test = labelled.texts(60, 1), labelled.texts(30, 2)
    train[7]["label"], test[4]["label"], test[5]["label"] = "biling", "other", "RETURNS"
    report = trainers.train("linear", train, test=test, **GIVEN)
    assert "Only one training row has the class 'biling' (the list's row 7)" in caplog.text
    assert "1 rows of the test set have a class that was not trained on ('other')" in caplog.text
    assert 0.9 < report["test"]["accuracy"] < 1 and report["test"]["classes"]["returns"]["n"] == 10
    assert report["test"]["classes"]["other"] == {"n": 1, "precision": None, "recall": 0, "f1": 0}


def test_a_list_that_is_read_as_one_class_gets_a_hint():
    rows = labelled.texts(30, 1)
    saved("lists.csv", [row | {"label": ["a", "b", "a; b"][n % 3]} for n, row in enumerate(rows)])
    assert "'a; b' is taken as one class" in cli("train", "linear", "--train", "lists.csv").err


@pytest.mark.parametrize(
    ("column", "values", "trainer", "flags", "task"),
    [
        ("label", 2, "linear", "", "class"),
        ("label", 2, "linear", "--metric spearman", "score"),
        ("label", 6, "linear", "--task score", "score"),
        ("label", 6, "linear", "--metric accuracy", "class"),
        ("label", 6, "ordinal", "", "score"),
        ("rating", 6, "linear", "", "score"),
        ("score", 2, "linear", "", "score"),
        ("score", 2, "linear", "--metric f1", "class"),
    ],
)
def test_what_whole_numbers_are(column, values, trainer, flags, task):
    rows = [{"text": x["text"], column: n % values} for n, x in enumerate(labelled.texts(36, 1))]
    words = "train", trainer, "--train", saved("a.csv", rows), "--set", "holdout=0", "--json"
    assert cli(*words, *flags.split()).json["task"] == task


def test_several_whole_numbers_with_no_scores_name_get_one_message():
    rows = [row | {"label": n % 6} for n, row in enumerate(labelled.texts(36, 1))]
    error = cli("train", "linear", "--train", saved("a.csv", rows), code=2).err
    assert "6 whole numbers" in error and "--task class" in error and "--task score" in error
    cli("data", "split", "a.csv", "--out", "parts")
    for data in (
        Pairs.of(*zip(*map(dict.values, rows), strict=True)),
        trainers.split(rows)["train"],
    ):
        with pytest.raises(UsageError, match="--task class"):
            trainers.train("linear", data, **GIVEN)
    assert labels_of(["+1", "-1", "+1"]) == labels_of(["+1", "-1", "+1"], task="class")


def test_one_class_is_refused():
    with pytest.raises(InputError, match="every row has the class 'a'"):
        trainers.train("linear", [row | {"label": "a"} for row in labelled.texts(30, 1)], **GIVEN)


@pytest.mark.parametrize("trainer", ["linear", "auto"])
@pytest.mark.parametrize("copies", [1, 2])
def test_the_classes_names_alone_train_a_classifier(trainer, copies, caplog):
    rows = [{"text": word, "label": word} for word in WORDS] * copies
    report = trainers.train(trainer, rows, settings={"class_weight": "none"}, **GIVEN)
    assert "dev" not in report and "There is no dev score" in caplog.text
    scorer = Scorer.load(report["run"], model=labelled.BAG)
    assert scorer.predict([f"{word} {word}" for word in WORDS]) == WORDS


def test_the_coding_of_classes_does_not_change_the_result():
    def log_loss(codes):
        parts = labelled.texts(90, 1), labelled.texts(30, 2)
        code = dict(zip(labelled.TOPICS, codes, strict=True))
        train, test = ([row | {"label": code[row["label"]]} for row in rows] for rows in parts)
        test = trainers.train("kernel", train, test=test, task="class", **GIVEN)["test"]
        assert test["accuracy"] == 1
        return test["log_loss"]

    assert log_loss([0, 1, 2]) == pytest.approx(log_loss([1, 2, 0]), abs=0.02)


@pytest.mark.parametrize("out", ["p.csv", "p.jsonl", "p.xlsx", "p.parquet"])
@pytest.mark.parametrize("task", ["class", "multilabel"])
def test_train_predict_and_evaluate_agree(task, out):
    saved("train.csv", labelled.texts(90, 1, task))
    saved("test.csv", labelled.texts(30, 2, task))
    words = "train", "linear", "--train", "train.csv", "--test", "test.csv", "--out", "run"
    report = cli(*words, "--json").json["test"]
    cli("predict", "run", "test.csv", "--out", out)
    for source in (out, "run"):
        found = cli("evaluate", source, "test.csv", "--json").json
        assert found.pop("classes") == report["classes"]
        own = [x for x in found if source == "run" or not re.search("baseline|gain|advice", x)]
        assert [found[name] for name in own] == pytest.approx([report[name] for name in own])
    assert "delivery" in cli("evaluate", "run", "test.csv").out


def test_the_figures_are_scikit_learns():
    saved("train.csv", noisy(200, 1))
    saved("test.csv", rows := noisy(100, 2))
    cli("train", "linear", "--train", "train.csv", "--out", "run")
    cli("predict", "run", "test.csv", "--out", "p.csv")
    written, truth = read_csv("p.csv"), [row["label"] for row in rows]
    assert list(written[0]) == ["text", "label", "prediction", "p_ham", "p_spam"]
    predicted, spam = [x["prediction"] for x in written], [float(x["p_spam"]) for x in written]
    expected = {
        "n": 100,
        "accuracy": metrics.accuracy_score(truth, predicted),
        "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
        "f1": metrics.f1_score(truth, predicted, pos_label="spam"),
        "auc": metrics.roc_auc_score(truth, spam),
        "log_loss": metrics.log_loss(truth, spam),
    }
    found = cli("evaluate", "p.csv", "test.csv", "--json").json
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert trainers.evaluate(predicted, rows)["accuracy"] == expected["accuracy"]
    shares = Scorer.load("run").probabilities(rows)
    assert trainers.evaluate(shares, rows)["auc"] == pytest.approx(expected["auc"])


@pytest.mark.parametrize("name", ["linear", "kernel", "forest"])
def test_probabilities_are_calibrated(name):
    report = trainers.train(name, noisy(600, 1), test=noisy(600, 2), **GIVEN)
    shares = Scorer.load(report["run"]).probabilities(noisy(600, 2))
    assert shares.max(axis=1).mean() == pytest.approx(report["test"]["accuracy"], abs=0.06)


def test_a_threshold_is_shown_stored_set_and_chosen():
    saved("train.csv", noisy(400, 1))
    saved("test.csv", rows := noisy(300, 2))
    train = "train", "linear", "--train", "train.csv", "--test", "test.csv", "--overwrite"
    shown = cli(*train, "--out", "run", "--threshold", 0.2).out
    assert "'spam' is predicted from a probability of 0.2 up" in shown
    assert json.loads(Path("run/run.json").read_text())["threshold"] == 0.2
    for flags, threshold in (([], 0.2), (["--threshold", 0.7], 0.7)):
        shown = cli("predict", "run", "test.csv", "--out", "p.csv", "--overwrite", *flags).out
        assert f"of {threshold} up" in shown
        for row in read_csv("p.csv"):
            assert (row["prediction"] == "spam") == (float(row["p_spam"]) >= threshold)
    scorer = Scorer.load("run")
    assert np.array_equal(scorer.score(rows), scorer.probabilities(rows)[:, 1])

    report = cli(*train, "--out", "run", "--min-precision", 0.6, "--json").json
    assert report["threshold"] < 0.4
    assert report["dev"]["classes"]["spam"]["precision"] == pytest.approx(0.6, abs=0.06)
    assert report["test"]["classes"]["spam"]["precision"] == pytest.approx(0.6, abs=0.1)
    report = cli(*train, "--out", "run", "--positive", "ham", "--json").json
    assert report["classes"] == ["ham", "spam"] and report["test"]["positive"] == "ham"
    assert report["test"]["f1"] == report["test"]["classes"]["ham"]["f1"]
    scorer = Scorer.load("run")
    shares = scorer.probabilities(rows)
    assert np.array_equal(scorer.score(rows), shares[:, 0])
    assert trainers.evaluate(shares, rows)["accuracy"] == report["test"]["accuracy"]
    cli("predict", "run", "test.csv", "--out", "p.csv", "--overwrite")
    for found in (
        trainers.evaluate("p.csv", rows),
        trainers.evaluate(shares, rows, positive="ham"),
    ):
        assert found["f1"] == report["test"]["f1"]
    assert (
        "no threshold gives"
        in cli(*train, "--features", "length", "--min-precision", 1, code=1).err
    )


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("class", {"threshold": 0.3}, "a threshold needs two classes"),
        ("class", {"class_weight": "biling:2"}, "The classes are 'billing'"),
        ("class", {"directed": True}, "needs pairs"),
        ("class", {"features": "words"}, "only kernel and auto"),
        ("score", {"class_weight": "balanced"}, "is for classes"),
    ],
)
def test_a_setting_that_does_not_suit_the_labels_is_refused(task, settings, message):
    with pytest.raises(UsageError, match=message):
        trainers.train("linear", labelled.texts(30, 1, task), settings=settings, **GIVEN)


def test_class_weights_raise_a_classs_probability():
    def mean(weights):
        report = trainers.train(
            "linear", noisy(300, 1), settings={"class_weight": weights}, **GIVEN
        )
        return Scorer.load(report["run"]).score(noisy(300, 1)).mean()

    assert mean(None) + 0.05 < mean("balanced") < mean({"spam": 8}) - 0.1


def test_votes_give_the_majority_and_train_as_soft_labels():
    def voted(count, seed):
        rng, chances = (
            np.random.default_rng(seed),
            {"billing": 0.8, "delivery": 0.4, "returns": 0.1},
        )
        return [
            {
                "text": row["text"],
                "marks": ",".join(map(str, rng.binomial(1, chances[row["label"]], 5))),
            }
            for row in labelled.texts(count, seed)
        ]

    pairs = trainers.read_pairs(voted(30, 1), votes="marks", task="class")
    assert [int(label) for label in pairs.labels] == [cast.count("1") > 2 for cast in pairs.votes]
    assert trainers.read_pairs(voted(30, 1), votes="marks").target == "mean"

    def scores(**settings):
        keywords = {"votes": "marks", "task": "class", "settings": settings}
        return trainers.train("kernel", voted(150, 1), test=voted(600, 2), **keywords, **GIVEN)[
            "test"
        ]

    soft = scores()
    assert soft["log_loss"] < scores(soft_labels=False)["log_loss"]
    assert scores(calibrate_to="votes")["vote_log_loss"] < soft["vote_log_loss"]


def test_direction_is_chosen_for_classes_and_asked_for_with_scores():
    train, test = labelled.entailments(100, 1), labelled.entailments(40, 2)
    for name in ("linear", "auto"):
        report = trainers.train(name, train, test=test, **GIVEN)
        assert report["chosen"]["directed"] and report["test"]["accuracy"] == 1
    report = trainers.train("linear", rows := labelled.pairs(200, 1), **GIVEN)
    scorer = Scorer.load(report["run"])
    assert np.allclose(scorer.score(rows), scorer.score(rows, text_a="text_b", text_b="text_a"))

    saved(
        "a.csv",
        [{"a": a, "b": b, "score": int(x == "entails")} for a, b, x in map(dict.values, train)],
    )
    plain = cli("train", "linear", "--train", "a.csv", "--json")
    assert plain.json["dev"]["auc"] < 0.9
    assert (
        cli("train", "linear", "--train", "a.csv", "--directed", "--json").json["dev"]["auc"] == 1
    )


def test_a_run_refuses_the_other_number_of_texts():
    single = Scorer.load(trainers.train("linear", labelled.texts(30, 1), **GIVEN)["run"])
    paired = Scorer.load(trainers.train("linear", labelled.pairs(30, 1), **GIVEN)["run"])
    with pytest.raises(InputError, match="trained on single texts"):
        single.predict([("a", "b")])
    with pytest.raises(InputError, match="trained on pairs"):
        paired.predict(("a", "b"))
    with pytest.raises(InputError, match="put it in one"):
        single.predict("a text")
    with pytest.raises(InputError, match="the test set holds pairs"):
        trainers.train("linear", labelled.texts(30, 1), test=labelled.pairs(30, 1), **GIVEN)


def test_splits_and_folds_keep_each_classs_share():
    labels = ["common"] * 170 + ["rare"] * 20 + ["rarest"] * 10
    pairs = Pairs.of([f"text {number}" for number in range(200)], labels)
    for seed in range(5):
        parts = trainers.split(pairs, seed=seed)
        assert Counter(parts["test"].labels) == {"common": 17, "rare": 2, "rarest": 1}
        folds = trainers.folds(pairs, 5, seed=seed)
        assert np.bincount(folds[pairs.labels == "rarest"]).tolist() == [2] * 5


def test_the_data_commands_and_compare_follow_the_task(bert):
    saved("a.csv", rows := labelled.texts(60, 1))
    saved("b.csv", [*rows[:5], *labelled.texts(10, 2)])
    assert cli("data", "stats", "a.csv", "--json").json["classes"] == dict.fromkeys(
        labelled.TOPICS, 20
    )
    assert cli("data", "leaks", "--train", "a.csv", "--test", "b.csv", "--json").json["leaks"] == 5
    cli("data", "merge", "a.csv", "b.csv", "--out", "all.csv")
    assert len(merged := trainers.read_pairs("all.csv")) == 70 and merged.task == "class"
    cli("data", "split", "a.csv", "--out", "parts")
    assert len({row["label"] for row in read_csv("parts/test.csv")}) == 3
    words = "compare", "--model", bert, "--train", "a.csv", "--out", "c", "--resamples", 50
    [row] = cli(*words, "--json").json["results"]
    assert row["interval"][0] <= row["accuracy"] <= row["interval"][1] and row["log_loss"] > 0
    assert "Accuracy" in Path("c/report.html").read_text()


def test_agreement_on_classes_is_nominal_alpha():
    import krippendorff

    votes = np.random.default_rng(0).integers(3, size=(40, 4))
    votes[:25] = votes[:25, :1]
    rows = [{"text": f"t{n}", "v": ["abc"[x] for x in cast]} for n, cast in enumerate(votes)]
    expected = krippendorff.alpha(votes.T, level_of_measurement="nominal")
    assert trainers.stats(rows, votes="v")["agreement"]["alpha"] == pytest.approx(expected)


def test_ordinal_cuts_two_levels_at_a_half_and_shows_its_cuts():
    saved("a.csv", [row | {"label": int(row["label"] == "spam")} for row in noisy(300, 1)])
    cli("train", "ordinal", "--train", "a.csv", "--out", "run")
    assert "cut at 0.50" in cli("predict", "run", "a.csv", "--out", "p.csv", "--distribution").err
    assert all(float(x["prediction"]) == (float(x["p_1"]) > 0.5) for x in read_csv("p.csv"))
    cli("predict", "run", "a.csv", "--out", "p.xlsx", "--distribution")
    for path in ("p.csv", "p.xlsx"):
        assert "mse" in cli("evaluate", path, "a.csv", "--task", "score", "--json").json


def test_matrix_scaling_finds_a_class_that_lies_between_two_others():
    """A linear model of one feature gives the middle grade a flat score."""
    rng, link = np.random.default_rng(0), Softmax()
    x = rng.normal(size=2000)
    truth = np.eye(3)[np.digitize(x + rng.normal(size=2000) / 2, [-0.5, 0.5])]
    logits = np.c_[-x, rng.normal(size=2000), x]
    mixing = calibration.fit_mixing(link, logits, truth, np.ones(2000))
    mixed = calibration.mixing_inputs(logits) @ mixing
    right = [np.mean(each.argmax(axis=1) == truth.argmax(axis=1)) for each in (mixed, logits)]
    assert right[0] > right[1] + 0.05
    assert calibration.fit_mixing(link, logits[:100], truth[:100], np.ones(100)) is None


@pytest.mark.parametrize("make", [labelled.texts, labelled.pairs])
def test_the_kernels_landmarks_approximate_its_exact_fit(make):
    def probabilities(**settings):
        report = trainers.train(
            "kernel", make(150, 1), settings={"penalty": 0.6, **settings}, **GIVEN
        )
        return Scorer.load(report["run"], model=labelled.BAG).probabilities(make(60, 2))

    assert np.abs(probabilities() - probabilities(exact_rows=1, landmarks=100)).mean() < 0.08


def test_auto_averages_its_members_where_labels_are_few():
    tried = trainers.train("auto", labelled.texts(60, 1), **GIVEN)["tried"]
    assert [row["weight"] for row in tried] == [0.5, 0.5]


def test_auto_drops_what_its_budget_does_not_allow_and_tries_each_space_alone(bert):
    rows, given = labelled.texts(210, 1), {"model": bert, "layer": [0, 1], "encode_missing": True}
    assert len(trainers.train("auto", rows, settings={"budget": 0}, **given)["tried"]) == 1
    report = trainers.train("auto", rows, test=labelled.texts(30, 2), **given)
    assert [row["set"]["space"] for row in report["tried"] if "space" in row["set"]] == [2, 1]
    again = trainers.evaluate(report["run"], labelled.texts(30, 2))
    assert again["log_loss"] == pytest.approx(report["test"]["log_loss"], abs=1e-4)


@pytest.mark.parametrize("name", ["kernel", "xgboost"])
def test_classes_of_target_words_in_groups_and_blocks(bert, name):
    """The class is that of the target word, and each text has one of either class."""
    rows = [
        {"text": f"ban tul {WORDS[n % 30]} {n}", "span": span, "label": label, "lang": "ab"[n % 2]}
        | {"block": n // 4}
        for n in range(60)
        for span, label in (("0:3", "first"), ("4:7", "second"))
    ]
    dev = trainers.train(name, rows, model=bert, pool="span", encode_missing=True)["dev"]
    assert dev["split_by"] == "block and text" and dev["groups"]["b"]["accuracy"] > 0.9
