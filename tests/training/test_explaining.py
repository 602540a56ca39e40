"""The words that moved a prediction, and the nearest labelled rows."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from helpers import WORDS, cli, read_csv, write_comedi, write_csv
from labelled import NAMED, TOPICS, pairs, texts

import embedcache
import trainers
from trainers import Scorer

TRAIN, NEW = texts(150, 1), texts(12, 2)


def trained(trainer="linear", rows=TRAIN, **keywords):
    how = {"shards": "shards", "model": NAMED, "encode_missing": True, "progress": False}
    report = trainers.train(trainer, rows, settings={"holdout": 0}, **how | keywords)
    return Scorer.load(report["run"], model=NAMED)


@pytest.mark.parametrize("trainer", ["auto", "forest", "mlp"])
def test_removing_the_named_words_lowers_the_probability_more_than_removing_others(trainer):
    scorer, rng, drops = trained(trainer), random.Random(0), []
    for row, why in zip(NEW, scorer.explain([row["text"] for row in NEW]), strict=True):
        words = row["text"].split()
        removed = [], why["words"], rng.sample(words, len(why["words"]))
        variants = [" ".join(x for x in words if x not in each) for each in removed]
        whole, *rest = scorer.probabilities(variants)[:, scorer.classes.index(why["prediction"])]
        drops.append(whole - np.array(rest))
    named, by_chance = np.mean(drops, axis=0)
    assert named > by_chance + 0.1


def test_a_long_text_is_narrowed_down_to_its_words_that_count():
    def encode(batch):
        calls.extend(batch)
        return np.array([[x.count("refund"), x.count("parcel"), 1.0] for x in batch])

    calls, model = [], embedcache.CustomEncoder(encode, name="counts", version="1", dim=3)
    rows = [{"text": f"{x} {n}", "label": x[0]} for n in range(12) for x in ("refund", "parcel")]
    report = trainers.train("linear", rows, model=model, encode_missing=True, progress=False)
    calls.clear()
    text = " ".join("Refund refund" if n == 1234 else f"w{n}" for n in range(3000))
    [why] = Scorer.load(report["run"], model=model).explain([text])
    assert why["words"] == ["refund"] and len(calls) < 200


def test_neighbours_are_training_rows_with_their_labels_and_no_variant_is_cached():
    scorer = trained()
    [why] = scorer.explain([TRAIN[4]["text"] + " ban"])
    nearest, *others = why["neighbours"]
    assert (nearest["text"], nearest["label"]) == (TRAIN[4]["text"], TRAIN[4]["label"])
    assert len(others) == 2 and nearest["similarity"] > others[0]["similarity"]
    assert embedcache.info("shards")["spaces"][0]["vectors"] == len(TRAIN) + 1


def test_a_text_that_the_cache_has_lost_or_never_kept_is_not_shown():
    embedcache.build([row["text"] for row in TRAIN], "shards", NAMED, keep_texts=False)
    [why] = trained(encode_missing=False).explain([TRAIN[0]["text"]])
    assert [each["text"] for each in why["neighbours"]] == [None] * 3
    scorer = trained(shards="kept")
    embedcache.remove("kept", texts=[TRAIN[0]["text"]])
    [why] = scorer.explain([TRAIN[0]["text"] + " ban"])
    assert TRAIN[0]["text"] not in [each["text"] for each in why["neighbours"]]


def test_scores_of_pairs_lists_of_classes_and_fields_are_explained():
    [why] = trained("cosine", pairs(60, 1, "score")).explain([("ban kol mis", "kol")])
    assert why["words"][0] == "kol" and len(why["neighbours"][0]["texts"]) == 2
    [why] = trained(rows=texts(300, 1, "multilabel")).explain([f"ban bal {WORDS[20]}"])
    assert why["prediction"] == ["billing"] and {*why["words"][:2]} == {"ban", "bal"}
    rows = [
        row | {"text": f"{WORDS[n % 29]} {n}", "body": row["text"]} for n, row in enumerate(TRAIN)
    ]
    scorer = trained(rows=rows, fields="body", text="text")
    [why] = scorer.explain([{"text": "mis", "body": f"bat bar {WORDS[20]}"}])
    assert why["words"][0] in TOPICS["delivery"]


def test_a_target_word_is_never_removed(bert):
    data = write_comedi(Path("words"), 1, lemmas=3)
    cli("build", data, "--model", bert, "--pool", "span")
    cli("train", "linear", "--train", data, "--out", "run")
    rows = trainers.read_pairs(data).take([0, 1])
    for row, why in zip(rows.rows, Scorer.load("run").explain(rows), strict=True):
        assert why["words"] and why["neighbours"][0]["similarity"] == pytest.approx(1, abs=1e-3)
        context = " ".join(x.text[: x.start] + x.text[x.end :] for x in row.texts)
        assert all(word in context for word in why["words"])


@pytest.mark.parametrize("trainer", ["linear", "siamese"])
def test_predict_and_the_report_explain_and_a_bundle_names_no_neighbour(bert, trainer):
    noisy = [row | {"label": "billing"} if n < 9 else row for n, row in enumerate(TRAIN[:60])]
    for name, rows in (("train", noisy), ("new", NEW[:3])):
        write_csv(f"{name}.csv", [row.values() for row in rows], ("text", "label"))
    cli("build", "train.csv", "--model", bert)
    short = ["--set", "epochs=1"] * (trainer == "siamese")
    cli("train", trainer, "--train", "train.csv", "--model", bert, "--out", "run", *short)
    cli("predict", "run", "new.csv", "--explain", "--out", "said.csv")
    known = {row["text"] for row in noisy}
    for row in read_csv("said.csv"):
        assert {*json.loads(row["words"])} <= {*row["text"].split()}
        assert len({each["text"] for each in json.loads(row["neighbours"])} & known) == 3
    assert cli("evaluate", "said.csv", "new.csv", "--json").json["n"] == 3
    cli("report", "run", "--out", "report.html")
    page = Path("report.html").read_text("utf-8")
    assert "<mark" in page and "Near a row labelled" in page
    cli("bundle", "run", "--out", "bundle")
    result = cli(
        "predict", "bundle", "new.csv", "--explain", "--shards", "shards", "--out", "b.csv"
    )
    assert "no neighbours" in result.err and read_csv("b.csv")[0]["neighbours"] == "[]"


def test_what_cannot_be_explained_is_said_truly(caplog):
    caplog.set_level("INFO")
    [why] = trained(rows=None, classes=[*TOPICS]).explain(["ban bal"])
    assert why["words"] and not why["neighbours"] and "only the folder" not in caplog.text
    scorer = Scorer.load(trained().opened.folder, model=NAMED, encode=False)
    with pytest.raises(embedcache.UsageError, match="encode=True"):
        scorer.explain([TRAIN[0]["text"]])
