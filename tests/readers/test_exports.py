"""Labels as labelling tools export them. The rows in exports/ are invented."""

import csv
import json
from pathlib import Path

import datasets
import pandas as pd
import pytest
from helpers import cli, write_csv

from embedcache import InputError
from embedcache.readers import Reader, ReadOptions
from trainers import Classifier, read_pairs

EXPORTS = Path(__file__).parent / "exports"
SETS = [("fault",), ("money",), ("fault", "post"), ("fault", "money"), ("fault",), ("post",)]
CLASSES = ["fault", "money", "post", "money", "fault", "post"]
MULTI = {"task": "multilabel"}
SAMPLES = [
    ("header-in-cell.csv", {"text": "subject"}, ["bug", "idea", "bug"]),
    ("header-in-cell.csv", {"text": "3", "header_row": 1}, ["bug", "idea", "bug"]),
    ("cats.jsonl", {}, SETS[:4]),
    ("cats.jsonl", {"label": "cats", **MULTI}, SETS[:4]),
    ("studio-choices.csv", {}, SETS),
    ("studio-min.json", MULTI, SETS[:4]),
    ("studio-full.json", {}, CLASSES[:3]),
    ("studio-full.json", {"text": "data.text", "label": "topic"}, CLASSES[:3]),
    ("tuples.csv", {}, SETS),
    ("accept-reject.jsonl", {}, ["FAULT", "POST", "POST"]),
    ("turk-rejected.csv", {}, CLASSES[:2]),
    ("turk-rejected.csv", {"text": "Input.text", "label": "Answer.topic.label"}, CLASSES[:2]),
    ("argilla.jsonl", {}, CLASSES[:3]),
    ("argilla.jsonl", {"votes": "topic.responses", "rater": "topic.responses.users"}, CLASSES[:3]),
    ("classlabel.parquet", {}, CLASSES),
    ("id-lists.tsv", MULTI, [("2",), ("7",), ("2", "10"), ("2", "7"), ("1", "2"), ("10",)]),
    ("hash-labels.csv", MULTI, SETS),
    ("one-hot.csv", {"label": ["fault", "money", "post"]}, SETS),
    ("vote-case.csv", {"raters": ["r1", "r2", "r3"]}, [*CLASSES[:3], "fault", "money"]),
    ("vote-spacing.csv", {"rater": "annotator"}, CLASSES[:3]),
    ("one-item-lists.jsonl", {"task": "class"}, CLASSES),
    ("fasttext.txt", {}, SETS),
    ("by-folder", {}, sorted(CLASSES)),
    ("side-by-side", {}, CLASSES),
    ("nlu.yml", {}, sorted(CLASSES)),
    ("splits.json", {"sheet": "train"}, CLASSES[:4]),
]


def write(name, content):
    if not isinstance(content, str):
        content = "".join(json.dumps(row) + "\n" for row in content)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content)
    return name


def labels(source, **flags):
    return [row.label for row in read_pairs(source, **flags).rows]


def votes(source, **flags):
    return [
        {rater: vote for rater, vote in zip(x.raters, x.ratings, strict=True) if vote is not None}
        for x in read_pairs(source, **flags).rows
    ]


def texts(source, **flags):
    return [entry.text for entry in Reader(ReadOptions(**flags)).texts(source)]


@pytest.mark.parametrize(("name", "flags", "expected"), SAMPLES)
def test_a_sample_gives_its_labels_and_the_texts_that_build_encodes(name, flags, expected):
    rows = read_pairs(EXPORTS / name, **flags).rows
    assert [row.label for row in rows] == expected
    own = {key: flags[key] for key in ("sheet", "header_row") if key in flags}
    assert {row.texts[0] for row in rows} <= {
        *texts(EXPORTS / name, column=flags.get("text"), **own)
    }


@pytest.mark.parametrize(("name", "flags", "expected"), SAMPLES[2:])
def test_the_parts_of_a_split_are_read_with_the_same_flags(name, flags, expected):
    words = [
        word
        for key, given in flags.items()
        for value in (given if isinstance(given, list) else [given])
        for word in ("--column" if key == "text" else f"--{key}", value)
    ]
    cli("data", "split", EXPORTS / name, "--dev", 0, "--test", 0.4, "--out", "parts", *words)
    task = "class" if isinstance(expected[0], str) else "multilabel"
    found = labels(sorted(Path("parts").iterdir()), **flags | {"task": task})
    assert sorted(found) == sorted(expected)


@pytest.mark.parametrize(
    ("name", "expected", "counts"),
    [
        ("studio-full.json", [{"1": "fault", "2": "fault"}, {"1": "money"}], "1 cancelled"),
        ("turk-rejected.csv", [{"W1": "fault"}, {"W1": "money", "W4": "money"}], "3 rejected"),
        (
            "argilla.jsonl",
            [{"r1": "fault"}, {"r1": "money", "r2": "money", "r3": "post"}],
            "1 draft, 3 discarded",
        ),
    ],
)
def test_only_answers_that_stand_are_votes_and_the_rest_are_counted(name, expected, counts, caplog):
    assert votes(EXPORTS / name)[:2] == expected
    assert counts in caplog.text


def test_a_run_trains_on_an_export_and_predicts_and_is_scored_on_it(bert):
    rows = [task(n, *(done(r, rating=n % 3 + r // 3) for r in (1, 2, 3))) for n in range(30)]
    write("train.json", rows[:20]), write("test.json", rows[20:])
    flags = ["--target", "median", "--model", bert, "--encode-missing", "--out", "run"]
    cli("train", "linear", "--train", "train.json", *flags)
    cli("predict", "run", "test.json", "--out", "out.csv")
    assert pd.read_csv("out.csv").text.tolist() == [f"text {n}" for n in range(20, 30)]
    of_file = cli("evaluate", "out.csv", "test.json", "--target", "median", "--json").json
    assert cli("evaluate", "run", "test.json", "--json").json["mse"] == pytest.approx(
        of_file["mse"]
    )


def task(number, *annotations, **data):
    return {"id": number, "data": data or {"text": f"text {number}"}, "annotations": annotations}


def done(rater, **values):
    results = [{"from_name": name, "value": {name: value}} for name, value in values.items()]
    return {"completed_by": rater, "was_cancelled": False, "result": results}


def test_label_studio_ratings_taxonomies_and_several_questions():
    ann = {"id": 7, "email": "a@example.com"}
    first = done(ann, rating=4, taxonomy=[["Home", "Pots, pans"]], text=["a comment"])
    first["result"].append({"from_name": "x", "value": {"start": 0, "end": 2, "choices": ["y"]}})
    write("a.json", [task(0), task(1, first, done(2, rating=5)), task(2, done(2, rating=1))])
    with pytest.raises(InputError, match="any of rating, taxonomy could be the label"):
        labels("a.json")
    assert labels("a.json", label="rating") == [4.5, 1]
    assert votes("a.json", label="taxonomy") == [{"a@example.com": "Home / Pots, pans"}]
    assert labels("a.json", label="taxonomy", **MULTI) == [("Home / Pots, pans",)]


def test_label_studio_pairs_and_the_imported_label():
    data = {"premise": "p", "hypothesis": "h", "label": "old"}
    write("a.json", json.dumps([task(1, done(1, choices=["new"]), **data)]))
    assert [(*row.texts, row.label) for row in read_pairs("a.json").rows] == [("p", "h", "new")]
    assert labels("a.json", label="data.label") == ["old"]


@pytest.mark.parametrize("suffix", [".json", ".csv"])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([[{"rating": n}] for n in (1, 2, 5)], [1, 2, 5]),
        (["a, b", "(c, d)", "a, b"], ["a, b", "(c, d)", "a, b"]),
        (["a, b", {"choices": ["c", "d"]}, ""], [("a, b",), ("c", "d"), ()]),
        ([[{"taxonomy": [["a", "b"]]}], [{"taxonomy": [["c"]]}], ""], ["a / b", "c"]),
    ],
)
def test_label_studio_flat_forms(suffix, cells, expected):
    rows = [
        {"text": f"t{n}", "id": n, "topic": cell, "annotator": 1, "annotation_id": n}
        for n, cell in enumerate(cells)
    ]
    rows.append({"text": "waiting", "id": 9, "topic": "", "annotator": "", "annotation_id": ""})
    if suffix == ".csv":
        flat = [[json.dumps(x) if x != str(x) else x for x in row.values()] for row in rows]
        write_csv("a.csv", flat, rows[0])
    assert labels("a.csv" if suffix == ".csv" else write("a.json", rows)) == expected


def test_label_studio_flat_rows_of_one_task_are_votes_and_spans_are_refused():
    row = {"text": "t", "id": 1, "annotation_id": 1}
    write("a.json", [row | {"annotator": n, "label": x} for n, x in enumerate("xyy")])
    assert votes("a.json") == [{"0": "x", "1": "y", "2": "y"}]
    spans = [{"start": 0, "end": 1, "labels": ["x"]}]
    with pytest.raises(InputError, match="not a class's name"):
        labels(write("b.json", [row | {"annotator": 1, "label": spans}]))


def prodigy(*rows):
    return write(
        "a.jsonl",
        [
            {"text": text, "_input_hash": ord(text), "answer": answer, **x}
            for text, answer, x in rows
        ],
    )


def test_prodigy_binary():
    spam, ham = {"label": "SPAM", "score": 0.4}, {"label": "HAM"}
    one = prodigy(("a", "accept", spam), ("b", "reject", spam), ("c", "ignore", spam))
    assert labels(one) == ["SPAM", "not SPAM"]
    assert labels(one, label="answer") == ["accept", "reject"]
    assert texts(one) == ["a", "b", "c"]
    several = prodigy(("a", "accept", spam), ("a", "accept", ham), ("b", "accept", ham))
    assert labels(several) == [("HAM", "SPAM"), ("HAM",)]


def test_prodigy_choice():
    def chose(*ids, **more):
        options = [{"id": "x", "text": "X"}, {"id": 2, "text": "two"}]
        return {"options": options, "accept": ids, **more}

    rows = [("a", "accept", chose("x")), ("b", "accept", chose(2)), ("c", "reject", chose(2))]
    assert labels(prodigy(*rows, ("d", "accept", chose()))) == ["x", "two"]
    assert labels(prodigy(*rows, ("d", "accept", chose("x", 2))))[1:] == [("two",), ("two", "x")]
    sessions = [("a", "accept", chose("x", _annotator_id=name)) for name in "pq"]
    assert votes(prodigy(*sessions)) == [{"p": "x", "q": "x"}]


def test_doccano():
    rows = [(1, "a", "C##Java", "[]"), (2, "b", "C#", "[]"), (3, "c", "Go, mostly", "[]")]
    write_csv("a.csv", rows, ("id", "text", "label", "Comments"))
    assert labels("a.csv") == [("C#", "Java"), ("C#",), ("Go, mostly",)]
    older = [{"id": n, "data": "t", "label": x} for n, x in enumerate([["x"], [], ["y"]])]
    assert labels(write("a.jsonl", older)) == ["x", "y"]
    first = {"text": "t", "annotation_approver": None, "annotations": [{"label": "x", "user": 3}]}
    assert votes(write("b.jsonl", [first])) == [{"3": "x"}]


ANSWERS = [
    {"user_id": "p", "value": ["x", "y"], "status": "submitted"},
    {"user_id": "q", "value": ["z"], "status": "draft"},
]
BY_KEY = {key: [answer[key] for answer in ANSWERS] for key in ANSWERS[0]}


@pytest.mark.parametrize(
    "record",
    [
        {"fields": {"body": "t"}, "responses": {"topic": ANSWERS}},
        {
            "fields": {"body": "t"},
            "responses": [x | {"values": {"topic": {"value": x["value"]}}} for x in ANSWERS],
        },
        {"text": "t", "topic": ANSWERS, "topic-suggestion": None},
        {"text": "t", "topic": BY_KEY, "topic-suggestion": None},
        {
            "text": "t",
            "topic.responses": BY_KEY["value"],
            "topic.responses.users": BY_KEY["user_id"],
            "topic.responses.status": BY_KEY["status"],
        },
    ],
)
def test_argilla_forms(record):
    waiting = {key: x if key in ("fields", "text") else None for key, x in record.items()}
    write("a.jsonl", [waiting, record])
    assert votes("a.jsonl") == votes([record], label="topic") == [{"p": ("x", "y")}]
    assert texts("a.jsonl") == ["t", "t"]
    if "text" in record:
        pd.DataFrame([record]).to_csv("a.csv")
        assert votes("a.csv") == [{"p": ("x", "y")}]


def test_argilla_text_classification():
    rows = [("x", "Validated"), ("y", "Discarded"), (None, "Default")]
    table = [{"text": "t", "annotation": x, "annotation_agent": "p", "status": s} for x, s in rows]
    assert labels(table) == ["x"]


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        (["Answer.topic.labels"], ["a, b|c"], ("a, b", "c")),
        (["Answer.topic.a", "Answer.topic.b"], ["false", "true"], "b"),
        (["Answer.taskAnswers"], ['[{"topic": {"label": "a"}}]'], "a"),
        (["Answer.taskAnswers"], ['[{"topic": {"a": true, "b": true, "c": false}}]'], ("a", "b")),
        (["Answer.taskAnswers"], ['[{"stars": 4}]'], 4),
    ],
)
def test_mechanical_turk_forms(columns, cells, expected):
    header = ["HITId", "WorkerId", "AssignmentStatus", "Input.review", *columns, "Reject"]
    rows = [["H", "p", "Approved", "t", *cells], ["H", "q", "Submitted", "t", *cells, "careless"]]
    write_csv("a.csv", rows, header)
    assert votes("a.csv") == [{"p": expected}]


def test_spacy_forms():
    cats = [{"x": 1.0, "y": 0.0}, {"x": False, "y": True}]
    Path("a.json").write_text(json.dumps([["t", {"cats": each}] for each in cats]))
    listed = [[{"label": name, "value": x} for name, x in each.items()] for each in cats]
    write("b.jsonl", [{"id": 0, "paragraphs": [{"raw": "t", "cats": each} for each in listed]}])
    assert labels("a.json") == labels("b.jsonl") == ["x", "y"]
    neither = [{"text": "t", "cats": each} for each in (cats[0], {"x": 0, "y": 0})]
    assert labels(neither) == [("x",), ()]
    with pytest.raises(InputError, match=r"row 1: 'x' holds '0\.7'"):
        labels([neither[0], {"text": "t", "cats": {"x": 0.7}}])


def test_fasttext_labels_are_no_part_of_the_text():
    write("a.train", "__label__x\tone,  two\n\nthree __label__y\n")
    assert (labels("a.train"), texts("a.train")) == (["x", "y"], ["one,  two", "three"])
    assert texts("a.train", input_format="text")[1] == "three __label__y"
    assert texts(write("b.txt", "__label__x\tone\n"), no_header=True, column="2") == ["one"]


def test_rasa_drops_the_marks_of_entities():
    yaml = """nlu:
- intent: no
  examples: |
    - to [Rome](city) or [NY]{"entity": "city"} [now][{"entity": "a"}, {"entity": "b"}]
- synonym: NY
  examples: |
    - New York
- intent: greet
  examples:
  - text: |
      hello: you
    metadata: {mood: good}
"""
    markdown = "## intent:no\n- to [Rome](city) or NY now\n## synonym:NY\n- New York\n"
    for name in (write("a.yaml", yaml), write("a.md", markdown + "## intent:greet\n* hello: you")):
        assert (labels(name), texts(name)) == (["no", "greet"], ["to Rome or NY now", "hello: you"])
    with pytest.raises(InputError, match=r"a\.yaml line 13: this is not YAML"):
        labels(write("a.yaml", yaml + "\tintent: x\n"))


def test_a_hugging_face_dataset_is_the_same_in_memory_and_on_disk(caplog):
    names = datasets.ClassLabel(names=["x", "y"])
    features = {"text": datasets.Value("string"), "label": names, "tags": datasets.Sequence(names)}
    columns = {"text": ["a", "b", "c"], "label": [1, -1, 0], "tags": [[0, 1], [], [1]]}
    data = datasets.Dataset.from_dict(columns, datasets.Features(features))
    data.to_parquet("a.parquet"), data.save_to_disk("saved")
    for source in (data, "a.parquet", "saved"):
        assert labels(source) == ["y", "x"]
        assert labels(source, label="tags") == [("x", "y"), (), ("y",)]
    assert "1 unlabelled" in caplog.text
    assert labels(data.select([1]), labels=None) == [None]
    with pytest.raises(InputError, match="has no labels"):
        labels(data.select([1]))


def test_files_side_by_side():
    write("atis/seq.in", "a\nb\n\n"), write("atis/label", "x\ny")
    assert (labels("atis"), texts("atis")) == (["x", "y"], ["a", "b"])
    for name, content in {
        "val_text": "a\tb\nc\n",
        "val_labels": "1\n0\n",
        "mapping": "0\tx\n1\ty",
    }.items():
        write(f"tweets/{name}.txt", content)
    assert (labels("tweets"), texts("tweets")) == (["y", "x"], ["a\tb", "c"])
    for name, content in {"a.toks": "q", "b.toks": "a", "sim.txt": "1", "id.txt": "7"}.items():
        write(f"qa/{name}", content)
    assert [(*x.texts, x.label, x.block) for x in read_pairs("qa").rows] == [("q", "a", 1, "7")]
    write("atis/label", "x\n")
    with pytest.raises(InputError, match="line for line"):
        labels("atis")


def test_goemotions_numbers_get_their_names():
    write("labels.txt", "joy\nfear\n"), write("dev.tsv", "a\t1\tabc1234\nb\t0,1\tabc1235\n")
    assert labels("dev.tsv") == [("fear",), ("fear", "joy")]
    assert labels("dev.tsv", no_header=True, text="1", label="2", **MULTI) == [("1",), ("0", "1")]


def test_folders_of_splits_are_no_classes_and_a_flag_gives_lines():
    write("a/train/x.txt", "p\nq\n"), write("a/test/x.txt", "r\n")
    assert texts("a") == ["r", "p", "q"]
    assert texts(EXPORTS / "by-folder")[0] == "The kettle leaks at the handle.\n\nThat is all."
    assert len(texts(EXPORTS / "by-folder", input_format="text")) == 12


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("inside", ["text", "| text | label |", "text,label,id", "text\tlabel\tid"])
@pytest.mark.parametrize("length", [1, 20_000])
def test_a_line_inside_a_cell_is_never_the_header(separator, inside, length):
    rows = [("bug", "Stalls", f"Log:\n{inside}\n" + "more\n" * length), ("idea", "Dark", "Nice")]
    with open("a.csv", "w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("kind", "subject", "body"), *rows])
    with pytest.raises(InputError, match="the columns are 'kind', 'subject', 'body'"):
        texts("a.csv")
    assert texts("a.csv", column="2") == ["Stalls", "Dark"]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("['a' 'b c']", ("a", "b c")),
        ("{'a', 'b'}", ("a", "b")),
        ('{"a": true, "b": false}', ("a",)),
        ("[0 1 1]", ("1", "2")),
        ("()", ()),
        ("a (b, c), d", ("a (b, c)", "d")),
        ("C#", ("C#",)),
        ("C#, F#", ("C#", "F#")),
        ("#a", ("#a",)),
        ("[a, b c]", ("a", "b c")),
        ("(none)", ("(none)",)),
    ],
)
def test_a_cell_of_json_or_python_is_parsed(cell, expected):
    assert labels([{"text": "t", "label": cell}], **MULTI) == [expected]


@pytest.mark.parametrize("task", [None, "class", "multilabel"])
@pytest.mark.parametrize(
    "cell",
    ["{a,b}", 'c("a", "b")', '["a", "b', "[np.str_('a'), np.str_('b')]", '{"a": "b"}', "[[0, 4]]"],
)
def test_any_other_structured_cell_is_refused(cell, task):
    with pytest.raises(InputError, match="row 1"):
        labels([{"text": "t", "label": "a"}, {"text": "u", "label": cell}], task=task)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("id-lists.tsv", [], ("--task multilabel", "--decimal")),
        ("splits.json", [], ("'train', 'test'", "--sheet")),
        ("splits.json", ["--sheet", "dev"], ("'train', 'test'", "--sheet")),
        ("one-hot.csv", ["--label", "fault", "--label", "id"], ("line 3", "0 or 1")),
    ],
)
def test_doubt_is_refused_with_its_remedy(name, flags, message):
    error = cli("data", "stats", EXPORTS / name, *flags, code=1).err
    assert all(part in error for part in message)


def test_abstain_leaves_out_labels_too(caplog):
    table = {"text": [*"abc"], "label": ["x", "Unsure", "y"]}
    assert labels(table, abstain="unsure") == ["x", "y"] and "1 abstained" in caplog.text


def test_a_class_has_one_spelling_across_files():
    first = {"text": [*"abc"], "label": ["Card fee", "card fee", "card fee"]}
    second = {"text": [*"de"], "label": ["card  fee", "\N{FULLWIDTH LATIN SMALL LETTER C}ard fee"]}
    assert labels([[{"text": "z", "label": "CARD FEE"}], first, second]) == ["card fee"] * 6


def test_votes_on_texts_that_differ_in_spacing_are_on_one_example():
    assert list(map(len, votes(EXPORTS / "vote-spacing.csv", rater="annotator"))) == [2, 2, 2]


def test_a_classifier_names_the_row_without_a_label():
    table = pd.read_csv(EXPORTS / "missing-y.csv")
    for y in (table.label, table.label.tolist(), table.label.astype("string")):
        with pytest.raises(InputError, match="row 6: the label is missing"):
            Classifier().fit(table.text, y)


def test_marks_and_scores_as_spreadsheets_spell_them():
    table = {"text": [*"abc"], "p": ["1E+00", "0,00", None], "q": ["X", "TRUE", 0]}
    assert labels(table, label=["p", "q"]) == [("p", "q"), ("q",), ()]
    assert labels({"text": ["a"], "score": ["\uff10\uff0e\uff15"]}) == [0.5]
    wide = "\N{FULLWIDTH LATIN SMALL LETTER A}"
    assert labels({"text": [*"abc"], "label": [wide, "A", "a"]}) == ["a"] * 3


@pytest.mark.parametrize("case", [str.upper, str.lower])
@pytest.mark.parametrize("name", ["turk-rejected.csv", "studio-choices.csv"])
def test_a_header_may_be_in_another_case(name, case):
    header, rest = (EXPORTS / name).read_text().split("\n", 1)
    assert labels(write("a.csv", f"{case(header)}\n{rest}")) == labels(EXPORTS / name)


def test_rejected_assignments_do_not_count_under_renamed_columns():
    rows = [["p", "Rejected", "t", "x"], ["q", "Approved", "t", "y"]]
    write_csv("a.csv", rows, ["worker_id", "assignment_status", "text", "answer_topic"])
    assert votes("a.csv", label="answer_topic") == [{"q": "y"}]


def test_label_studio_json_min_tells_the_answer_from_an_imported_label():
    row = {"text": "t", "label": "old", "id": 1, "topic": "new", "annotator": 1, "annotation_id": 1}
    assert labels(write("a.json", [row])) == ["new"]
    assert labels("a.json", label="label") == ["old"]


def test_two_values_are_classes_without_a_header():
    assert labels(write("a.txt", "a b\tc\t0\nd\te f\t1\n")) == ["0", "1"]
    assert labels(write("b.txt", "a b\tc\t0\nd\te f\t4\n")) == [0, 4]


def test_a_run_remembers_its_one_hot_columns():
    rows = [{"text": f"{'xy'[n % 2]} t{n}", "p": n % 2, "q": 1 - n % 2} for n in range(24)]
    write("a.jsonl", rows[:16]), write("b.jsonl", rows[16:])
    flags = ["--label", "p", "--label", "q"]
    cli("train", "kernel", "--train", "a.jsonl", "--features", "words", *flags, "--out", "run")
    cli("predict", "run", "b.jsonl", "--out", "c.csv")
    of_file = cli("evaluate", "c.csv", "b.jsonl", *flags, "--json").json
    assert cli("evaluate", "run", "b.jsonl", "--json").json["micro_f1"] == of_file["micro_f1"] == 1
