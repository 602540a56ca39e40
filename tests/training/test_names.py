"""The classes' names as evidence, alone and beside a few labels."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import WORDS, cli, read_csv, write_csv
from labelled import NAMED, TOPICS, knows_names, pairs, texts

import embedcache
import trainers
from embedcache import CustomEncoder, InputError, UsageError
from trainers import Scorer
from trainers.api.default_encoders import default_encoders, is_english
from trainers.data.class_names import phrases, read_classes
from trainers.tasks import task_of

TEST = texts(300, 2)
SPAM = [row | {"label": "spam"} if n % 3 else row for n, row in enumerate(TEST)]


def train(trainer="auto", rows=None, test=TEST, **keywords):
    how = {"shards": "shards", "model": NAMED, "encode_missing": True, "progress": False}
    return trainers.train(trainer, rows, test=test, **how | keywords)


def renamed(rows, names):
    names = dict(zip(TOPICS, names, strict=True))
    return [row | {"label": names[row["label"]]} for row in rows]


def test_names_alone_give_a_run_that_predicts_and_has_no_dev_score():
    report = train(classes=list(TOPICS))
    assert "dev" not in report and report["trainer"] == "zero-shot" and report["pairs"] == 0
    assert report["test"]["accuracy"] > 0.8
    scorer = Scorer.load(report["run"], model=NAMED)
    assert scorer.predict(["ban bal", "bat bar"]) == ["billing", "delivery"]
    assert trainers.evaluate(scorer, TEST)["accuracy"] == report["test"]["accuracy"]


def test_a_run_of_names_works_from_an_empty_cache_and_bundles(bert):
    write_csv("classes.csv", [(n, " ".join(x)) for n, x in TOPICS.items()], ("Name", "Description"))
    write_csv("new.csv", [row.values() for row in TEST[:30]], ("text", "label"))
    cli("train", "linear", "--classes", "classes.csv", "--model", bert, "--out", "run")
    cli("bundle", "run", "--out", "bundle")
    for run in ("run", "bundle"):
        cli("predict", run, "new.csv", "--out", f"{run}.csv")
    assert read_csv("run.csv")[0].keys() >= {"prediction", "p_billing", "p_returns"}
    assert [x["prediction"] for x in read_csv("run.csv")] == [
        x["prediction"] for x in read_csv("bundle.csv")
    ]
    assert "zero-shot" in cli("runs", ".").out
    cli("report", "run", "--out", "report.html")
    scorer = pickle.loads(pickle.dumps(Scorer.load("run")))
    assert scorer.classes == list(TOPICS)


def test_auto_uses_meaningful_names_unasked():
    codes = "LABEL_0", "LABEL_1", "LABEL_2"
    with_names, without = [], []
    for seed in range(3, 7):
        rows = texts(9, seed)
        with_names.append(train(rows=rows)["test"]["accuracy"])
        without.append(train(rows=renamed(rows, codes), test=renamed(TEST, codes))["test"])
    assert np.mean(with_names) > np.mean([each["accuracy"] for each in without]) + 0.03


@pytest.mark.parametrize("names", [("0", "1", "2"), ("LABEL_0", "LABEL_1", "LABEL_2"), "ABC"])
def test_names_that_mean_nothing_are_not_used(names):
    report = train(rows=renamed(texts(24, 1), names), test=None, task="class")
    assert "names" not in report


def test_examples_outweigh_names_that_mislead():
    wrong, codes = ("delivery", "returns", "billing"), ("c1", "c2", "c3")
    rows = texts(60, 1)
    misled, plain = (train(rows=renamed(rows, x), test=renamed(TEST, x)) for x in (wrong, codes))
    assert misled["names"] and misled["test"]["accuracy"] >= plain["test"]["accuracy"] - 0.01


def test_a_few_rows_are_enough_to_drop_names_that_are_about_something_else():
    def by_a_word(count, seed, names):
        """The names are of two topics, and the labels have nothing to do with topics."""
        rows = enumerate(texts(count, seed))
        return [{"text": x["text"] + " if" * (n % 2), "label": names[n % 2]} for n, x in rows]

    def predicted(seed, names):
        run = train(rows=by_a_word(18, seed, names), test=None, settings={"holdout": 0})["run"]
        return Scorer.load(run, model=NAMED).probabilities(by_a_word(60, 0, names))

    harmless = 0
    for seed in range(1, 11):
        named, plain = (predicted(seed, x) for x in (("billing", "delivery"), ("c1", "c2")))
        harmless += np.abs(named - plain).max() < 0.02
    assert harmless >= 8, "in the odd draw they fit the rows by chance"


def test_divided_votes_do_not_count_against_names_that_fit():
    other = {"billing": "delivery", "delivery": "billing"}
    rng, scores = np.random.default_rng(0), []
    test = [row for row in TEST if row["label"] in other]
    for seed in range(1, 7):
        rows = [row for row in texts(24, seed) if row["label"] in other]
        votes = (rng.choice([x["label"], other[x["label"]]], 5, p=[0.75, 0.25]) for x in rows)
        voted = [{"text": x["text"], "votes": y.tolist()} for x, y in zip(rows, votes, strict=True)]
        run = train(rows=voted, test=None, votes="votes", settings={"holdout": 0})["run"]
        found = Scorer.load(run, model=NAMED).predict([row["text"] for row in test])
        scores.append(np.mean(np.array(found) == [row["label"] for row in test]))
    assert np.mean(scores) > 0.87


@pytest.mark.parametrize("trainer", ["auto", "linear", "forest"])
def test_a_class_without_examples_is_known_by_its_name(trainer):
    rows = [row for row in texts(36, 1) if row["label"] != "returns"]
    found = train(trainer, rows, classes=list(TOPICS))["test"]["classes"]
    assert min(each["f1"] for each in found.values()) > 0.6


def test_one_example_a_class_is_enough_beside_descriptions():
    described = {str(n): " ".join(words) for n, words in enumerate(TOPICS.values())}
    report = train(rows=renamed(texts(3, 1), "012"), test=renamed(TEST, "012"), classes=described)
    assert "dev" not in report and report["test"]["accuracy"] > 0.8


def test_descriptions_are_part_of_the_signature():
    first, second = (train(classes=dict.fromkeys(TOPICS) | {"billing": x}) for x in WORDS[:2])
    assert first["signature"] != second["signature"]


def test_names_stay_out_of_the_cache():
    rows = texts(24, 1)
    assert train(rows=rows, test=None)["names"]
    assert embedcache.info("shards")["spaces"][0]["vectors"] == len(rows)


def test_an_encoder_that_is_elsewhere_is_not_asked_for_names(bert):
    model = shutil.copytree(bert, "model")
    write_csv("train.csv", [row.values() for row in texts(24, 1)], ("text", "label"))
    cli("build", "train.csv", "--model", model)
    assert cli("train", "auto", "--train", "train.csv", "--json").json["names"]
    shutil.rmtree(model)
    result = cli("train", "auto", "--train", "train.csv", "--json")
    assert "names" not in result.json and "names are not used" in result.err


def test_many_rows_need_no_names():
    asked = []
    spy = CustomEncoder(lambda x: asked.extend(x) or knows_names(x), name="s", version="1", dim=24)
    assert "names" not in train(rows=texts(330, 1), test=None, model=spy, settings={"budget": 0})
    assert "billing" not in asked


def test_lists_of_classes_are_read_in_every_form():
    Path("names.txt").write_text("refund, late\r\nspam\r\n", "utf-8-sig")
    write_csv(
        "names.csv", [("a", "first, of all"), ("b", "")], ("name", "description"), delimiter=";"
    )
    assert read_classes("a, b") == read_classes(["a", "b"]) == {"a": "", "b": ""}
    assert read_classes("names.txt") == {"refund, late": "", "spam": ""}
    described = {"a": "first, of all", "b": ""}
    table = [{"name": name, "description": text} for name, text in described.items()]
    assert read_classes(Path("names.csv")) == read_classes(table) == described
    assert read_classes(described) == described


def test_names_are_put_into_words():
    found = phrases(["cardArrival", "TOP_UP", "class 7", "体育"], {})
    assert [each[0] for each in found.values()] == ["card arrival", "top up", "体育"]
    assert not phrases(["tier 1", "true"], {}) and not phrases(["yes", "no"], {})


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "give --train, or --classes"),
        ({"classes": "billing"}, "two or more"),
        ({"classes": "missing.csv"}, "missing.csv"),
        ({"classes": "a b,A B"}, "entry 2.*name each class once"),
        ({"classes": "0,1"}, "says nothing about the texts"),
        ({"classes": [{"label": "a"}, {"label": "b"}]}, "columns name"),
        ({"classes": list(TOPICS), "fields": "body"}, "--field needs labelled rows"),
        ({"classes": list(TOPICS), "cv": 3}, "--cv needs labelled rows"),
        ({"classes": list(TOPICS), "settings": {"class_weight": "billing:9"}}, "needs labelled"),
        ({"classes": "billing,spam", "metric": "f1", "test": SPAM}, "--positive"),
        ({"classes": list(TOPICS), "task": "multilabel"}, "one class a row"),
        ({"classes": "billing,returns", "rows": texts(9, 1)}, "'delivery' is not among"),
        ({"classes": [*TOPICS, "7"], "rows": texts(9, 1)}, "'7'.*could never be predicted"),
        ({"classes": "yes,no", "rows": pairs(12, 1), "test": None}, "are pairs"),
    ],
)
def test_a_wrong_list_of_classes_is_refused(keywords, message):
    with pytest.raises((UsageError, InputError), match=message):
        train(**keywords)
    assert not Path("runs").exists() or not any(Path("runs").iterdir())


def test_groups_are_not_taken_for_languages_unless_one_is_not_english():
    def first_encoder(second):
        rows = trainers.Pairs.of(
            ["it is not the same"] * 60 + [second] * 20, [*"ab" * 40], [*"x" * 60, *"y" * 20]
        )
        return default_encoders(rows, task_of(rows))[0][0]

    assert "mxbai" in first_encoder("how can this be")
    assert "multilingual" in first_encoder("das ist nicht dasselbe")


def test_short_english_messages_are_taken_for_english():
    assert is_english(["set alarm", "lights off please", "play jazz", "cancel my order"])
    assert not is_english(["Was ist das, in der Tat?", "Es ist an der Zeit"])
    assert not is_english(["土耳其三面环海，西面是爱琴海，北面是黑海 the"])


def test_cached_rows_of_an_encoder_that_cannot_be_had_train_with_encode_missing(caplog):
    caplog.set_level("INFO")
    embedcache.build([row["text"] for row in texts(24, 1)], "shards", NAMED)
    how = {"rows": texts(24, 1), "test": None, "model": None}
    assert "names" not in train(**how) and "cannot be encoded" in caplog.text
    assert "names" not in train(**how, encode_missing=False)
    assert "give your CustomEncoder" in caplog.text
    with pytest.raises(embedcache.ModelError, match="your own function"):
        train(**how, classes=list(TOPICS))


@pytest.mark.parametrize(
    ("classes", "text", "english"),
    [
        ("sport,politics", None, True),
        ("体育,政治", None, False),
        ("sport,politics", "Wer gewann das Spiel?", False),
        ("体育,政治", "Who won the game?", True),
    ],
)
def test_zero_shot_encoders_suit_the_test_rows_or_else_the_names(
    monkeypatch, classes, text, english
):
    def refuse(entries, shards, model, **how):
        raise UsageError(f"asked for {model}")

    monkeypatch.setattr(embedcache, "build", refuse)
    test = text and [{"text": text, "label": classes.split(",")[0]}]
    with pytest.raises(UsageError, match="asked for") as error:
        train(classes=classes, test=test, model=None, encode_missing=False)
    assert ("multilingual" not in str(error.value)) == english


def test_descriptions_under_another_heading_are_not_dropped_silently(caplog):
    read_classes([{"name": x, "Description": x, "id": 1} for x in TOPICS])
    assert not caplog.text
    read_classes([{"name": x, "definition": x} for x in TOPICS])
    assert "'definition'" in caplog.text
