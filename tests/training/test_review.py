"""`data review`: which rows it picks, what it says of them, and the file that it writes."""

import shutil

import labelled
import numpy as np
import pytest
from helpers import WORDS, cli, read_csv, write_csv

import trainers
from embedcache import Cache, CustomEncoder, MissingVectors


def count_words(texts):
    return np.array([[text.split().count(word) + 0.01 for word in WORDS] for text in texts])


COUNTS = CustomEncoder(count_words, name="counts", version="1", dim=len(WORDS))
GIVEN = {"shards": "shards", "model": COUNTS, "encode_missing": True}
TASKS = ["score", "class", "multilabel"]


def numbered(rows):
    return [{"id": f"r{number}", **row} for number, row in enumerate(rows)]


def saved(name, rows):
    texts = [text for row in trainers.read_pairs(rows, labels=False).rows for text in row.texts]
    Cache("shards", COUNTS).encode(texts)
    return write_csv(name, [row.values() for row in rows], list(rows[0]))


def with_wrong_labels(make, task):
    """Rows of which three have the label least like their own, and those three ids."""
    rows = numbered(make(180, 0, task))
    for row in (wrong := [rows[at] for at in (0, 6, 12)]):
        if task == "multilabel":
            names = labelled.TOPICS if "text" in row else ("close", "related")
            row["label"] = [name for name in names if name not in row["label"]]
        else:
            row["label"] = rows[5]["label"]
    return rows, {row["id"] for row in wrong}


def ids(report):
    return [row["id"] for row in report["rows"]]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("make", [labelled.texts, labelled.pairs])
def test_wrong_labels_come_first_with_their_own_columns(make, task):
    rows, wrong = with_wrong_labels(make, task)
    saved("data.csv", [row | {"reason": "mine"} for row in rows])
    cli("data", "review", "data.csv", "-k", 20, "--out", "review.csv")
    found, own = read_csv("review.csv"), read_csv("data.csv")
    assert len(found) == 20 and {row["id"] for row in found[:3]} == wrong
    assert list(found[0]) == [*own[0], "reason_2", "prediction", "place"]
    assert all({name: row[name] for name in own[0]} in own for row in found)
    assert found[0]["reason_2"].startswith("far from the prediction: ")
    assert found[0]["place"] == f"data.csv line {int(found[0]['id'][1:]) + 2}"


def test_a_run_never_judges_the_rows_that_it_was_trained_on():
    rows, wrong = with_wrong_labels(labelled.texts, "class")
    trainers.train("forest", saved("data.csv", rows), out="run", **GIVEN)
    new = numbered(labelled.texts(6, 1))
    new[4]["label"] = "returns"
    report = trainers.review(new, "run", model=COUNTS)
    assert (report["predicted_by"], ids(report)[0]) == ("the run", "r4")
    assert report["rows"][-1]["reason"].startswith("least sure of the rest: ")
    for data in (rows, rows[:120]):
        report = trainers.review(data, "run", k=3)
        assert report["predicted_by"] == "linear, in 5 folds" and {*ids(report)} == wrong
    shutil.move("data.csv", "moved.csv")
    assert trainers.review(rows[:120], "run")["predicted_by"] == "linear, in 5 folds"


def test_split_votes_and_far_labels_take_turns_and_go_back_to_the_raters():
    rows, wrong = with_wrong_labels(labelled.texts, "class")
    votes = [row | {"who": name, "time": name * 2} for row in rows for name in "abc"]
    votes[3 * 20]["label"], votes[3 * 20 + 1]["label"] = "returns", "billing"
    words = ("data", "review", saved("votes.csv", votes), "--rater", "who", "-k", 4)
    report = cli(*words, "--out", "review.csv", "--json").json
    assert ids(report)[1] == "r20" and {*ids(report)} == {*wrong, "r20"}
    assert report["rows"][1]["reason"] == "split votes: a returns, b billing, c returns"
    back = read_csv("review.csv")
    assert [(row["label"], row["who"], row["time"]) for row in back] == [("", "", "")] * 4
    again = saved("again.csv", [row | {"who": "d", "label": "billing"} for row in back])
    pairs = trainers.read_pairs(["votes.csv", again], rater="who")
    assert len(pairs) == 180 and pairs.rows[20].raters == tuple("abcd")


def test_a_run_brings_its_column_flags():
    rows, wrong = with_wrong_labels(labelled.texts, "class")
    saved("plain.csv", [*rows, *(new := labelled.texts(9, 1))])
    votes = [(row["id"], row["text"], name, row["label"]) for row in rows for name in "ab"]
    write_csv("votes.csv", votes, ("key", "body", "who", "pick"))
    flags = ("--id", "key", "--column", "body", "--rater", "who", "--label", "pick")
    cli("train", "linear", "--train", "votes.csv", *flags, "--target", "weighted", "--out", "run")
    words = ("--run", "run", "--out", "review.csv", "--overwrite", "--json")
    assert {*ids(cli("data", "review", "votes.csv", "-k", 3, *words).json)} == wrong
    write_csv("pool.csv", [(row["text"], 0) for row in [*rows, *new]], ("body", "other"))
    chosen = cli("data", "review", "pool.csv", *words).json["rows"]
    assert {row["texts"][0] for row in chosen} == {row["text"] for row in new}
    assert cli("evaluate", "run", "votes.csv", "--keep-leaks", "--json").json["n"] == len(rows)


def test_without_vectors_the_votes_alone_decide(caplog):
    table = {"text": list("xyz"), "v": [[1, 1, 2], [1, 5, 5], [2, 4, 3]]}
    report = trainers.review(table, votes="v")
    assert [row["reason"] for row in report["rows"]] == [
        "split votes: 2 for 5, 1 for 1",
        "split votes: 1 for 2, 1 for 4, 1 for 3",
    ]
    assert "by their votes alone" in caplog.text
    with pytest.raises(MissingVectors):
        trainers.review(labelled.texts(30, 0))


@pytest.mark.parametrize("task", TASKS)
def test_unlabelled_rows_are_the_least_certain_without_near_duplicates(task):
    train = labelled.texts(150, 0, task)
    trainers.train("linear", saved("train.csv", train), out="run", **GIVEN)
    texts = [row["text"] for row in labelled.texts(40, 1, task)]
    texts += [f"ban tun {text}" for text in texts[:20]]
    scorer = trainers.Scorer.load("run", model=COUNTS)
    if task == "score":
        margins = np.abs(scorer.score(texts) - 1.5)
    elif task == "class":
        margins = np.diff(np.sort(scorer.probabilities(texts))[:, -2:])[:, 0]
    else:
        margins = np.abs(scorer.probabilities(texts) - [*scorer.thresholds.values()]).min(axis=1)
    hardest = texts[margins.argmin()]
    assert trainers.review({"text": texts}, scorer, k=1)["rows"][0]["texts"] == [hardest]
    twins = [hardest, " ".join(reversed(hardest.split())), hardest.upper() + "!"]
    saved("pool.csv", [{"text": text} for text in [*texts, *twins, train[0]["text"]]])
    cli("data", "review", "pool.csv", "--run", "run", "-k", 100, "--out", "next.csv")
    chosen = [row["text"] for row in read_csv("next.csv")]
    assert sum(text in twins[:2] for text in chosen) <= 1 <= sum(text in twins for text in chosen)
    assert sum(text in twins[::2] for text in chosen) <= 1
    assert len(chosen) > 45 and train[0]["text"] not in chosen


def test_an_ordinal_run_asks_for_the_rows_that_raters_will_dispute():
    rows = labelled.texts(150, 0)
    votes = {"billing": [1, 1], "delivery": [3, 3], "returns": [2, 5]}
    table = [{"text": row["text"], "v": votes[row["label"]]} for row in rows]
    trainers.train("ordinal", table, votes="v", out="run", **GIVEN)
    pool = numbered({"text": row["text"]} for row in labelled.texts(30, 1))
    report = trainers.review(pool, "run", k=3, model=COUNTS)
    assert [int(id[1:]) % 3 for id in ids(report)] == [2, 2, 2]
    assert "two raters are expected to differ by" in report["rows"][0]["reason"]


def test_a_partly_labelled_sheet_gives_rows_of_both_kinds():
    rows, wrong = with_wrong_labels(labelled.texts, "class")
    rows[100:] = [row | {"label": ""} for row in rows[100:]]
    report = trainers.review(rows, k=6, **GIVEN)
    assert (report["labelled"], report["unlabelled"]) == (100, 80)
    assert {*ids(report)[::2]} == wrong
    assert all(row["reason"].startswith("uncertain: ") for row in report["rows"][1::2])


def test_a_wrong_call_is_refused_with_a_remedy():
    with pytest.raises(MissingVectors, match="--encode-missing"):
        trainers.review({"text": ["x", "y"]})
    saved("data.csv", labelled.texts(5, 0))
    assert "too few" in cli("data", "review", "data.csv", "--out", "a.csv", code=1).err
    cli("data", "review", "data.csv", "--out", "data.csv", "--overwrite", code=2)
    assert len(read_csv("data.csv")) == 5
