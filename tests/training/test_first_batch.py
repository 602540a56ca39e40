"""`data review` with no labels: the first rows to label."""

from collections import Counter
from pathlib import Path

import pytest
from helpers import cli, read_csv, write_csv
from labelled import NAMED, TOPICS, texts

import trainers
from embedcache import EmbedcacheError, UsageError

ROWS = texts(60, 1)
TRUTH = {row["text"]: row["label"] for row in ROWS}


def picked(rows, **keywords):
    how = {"model": NAMED, "encode_missing": True, "progress": False}
    report = trainers.review([{"text": row["text"]} for row in rows], **how | keywords)
    return [row["texts"][0] for row in report["rows"]]


def test_a_rare_class_that_is_named_gets_more_rows():
    rows = [x for n, x in enumerate(texts(900, 1)) if x["label"] != "returns" or n < 90]
    truth = {row["text"]: row["label"] for row in rows}
    named, unnamed = (
        Counter(map(truth.get, picked(rows, k=30, classes=x)))["returns"] for x in ([*TOPICS], None)
    )
    assert named > max(unnamed, 2)  # By chance, it would get 1.4.


def test_each_part_of_the_data_gets_a_row_and_no_row_comes_twice():
    rows = [{"text": f"{word} {word} {word} n{n}"} for word in TOPICS for n in range(40)]
    assert {text.split()[0] for text in picked(rows, k=3)} == {*TOPICS}
    assert sorted(picked(rows[:4] * 5, k=9)) == sorted(row["text"] for row in rows[:4])


@pytest.mark.parametrize(
    "header", [("text",), ("Kundenfeedback",), ("id", "message"), ("text", "label"), None]
)
def test_the_file_trains_once_it_is_filled_in(bert, header):
    if header:
        cells = [{"id": n, "label": ""} for n in range(len(ROWS))]
        grid = [[x.get(c, text) for c in header] for x, text in zip(cells, TRUTH, strict=True)]
        data = write_csv("data.csv", grid, header)
    else:
        (data := Path("data.txt")).write_text("\n".join(TRUTH))
    how = "--model", bert, "--encode-missing", "--classes", ",".join(TOPICS)
    how += ("--column", header[-1]) if header and "text" not in header else ()
    cli("data", "review", data, *how, "-k", 12, "--out", "first.csv")
    rows = read_csv("first.csv")
    assert len(rows) == 12 and [*rows[0]].count("label") == 1 and "label_2" not in rows[0]
    for row in rows:
        [row["label"]] = [TRUTH[cell] for cell in row.values() if cell in TRUTH]
    write_csv("first.csv", [row.values() for row in rows], [*rows[0]])
    report = cli("train", "auto", "--train", "first.csv", "--json").json
    assert report["pairs"] == 12 and {*report["classes"]} <= {*TOPICS}


def test_classes_beside_labels_are_refused():
    with pytest.raises(UsageError, match="none has a label"):
        trainers.review(ROWS, model=NAMED, encode_missing=True, classes=list(TOPICS))


def test_the_list_of_classes_is_not_overwritten():
    path = write_csv("classes.csv", [[name] for name in TOPICS], ("name",))
    with pytest.raises(EmbedcacheError, match=r"classes\.csv"):
        picked(ROWS, classes=path, out=path, overwrite=True)
    assert [row["name"] for row in read_csv(path)] == [*TOPICS]


def test_the_next_batch_trains_beside_the_first():
    def labelled(name, **how):
        data = [{"Kundenfeedback": text} for text in TRUTH]
        trainers.review(data, text="Kundenfeedback", k=12, out=name, progress=False, **how)
        rows = read_csv(name)
        assert all(row["label"] == "" for row in rows)
        cells = [(row | {"label": TRUTH[row["text"]]}).values() for row in rows]
        return write_csv(name, cells, [*rows[0]])

    how = {"model": NAMED, "encode_missing": True}
    first = labelled("first.csv", **how)
    run = trainers.train("linear", first, **how)["run"]
    second = labelled("second.csv", run=run, model=NAMED)
    assert trainers.train("linear", [first, second], **how)["pairs"] == 24


def test_a_column_that_train_would_take_for_the_text_is_named(caplog):
    data = [{"text": "a subject", "body": text} for text in TRUTH]
    trainers.review(data, text="body", model=NAMED, encode_missing=True, out="first.csv")
    assert "--column body" in caplog.text
