"""What a run remembers, and `runs` and `report`, which read it."""

import json
import re
import shlex
import shutil
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import labelled
import pandas as pd
import pytest
from helpers import ROOT, cli, python, read_csv, related_pairs, write_csv
from labelled import BAG

import trainers
from embedcache import Span
from trainers import Scorer
from trainers.reports.wording import bounds
from trainers.runs.held_out import WORST

ROWS = related_pairs(80, seed=3)
EVALUATE = "evaluate", "run", "--keep-leaks", "--json"
CACHED = {"model": BAG, "encode_missing": True}


def train(out, *flags, data="a.csv"):
    return cli("train", "linear", "--train", data, "--out", out, "--json", *flags).json


def test_a_run_remembers_its_time_command_and_predictions():
    write_csv("a.csv", ROWS[:50]), write_csv("b c.csv", ROWS[50:])
    report = train("run", "--features", "overlap", "--test", "b c.csv")
    record = json.loads(Path("run/run.json").read_text())
    assert record["command"].startswith("embedcache train linear --train a.csv")
    assert record["command"].endswith("--test 'b c.csv'")
    assert abs(datetime.now(UTC) - datetime.fromisoformat(record["created"])).seconds < 600
    stored = cli("evaluate", "run/held-out/test.json", "b c.csv", "--json").json
    assert stored == pytest.approx(report["test"])
    trainers.train("overlap", pd.read_csv("a.csv"), out="more/run", cv=2)
    assert "(trainer='overlap', train=<DataFrame>, cv=2" in trainers.list_runs("more")[0]["command"]
    cli("bundle", "run", "--out", "bundle")
    assert not Path("bundle/held-out").exists()
    assert "Spearman" in cli("report", "bundle", "--out", "b.html").out
    Path("run/held-out/test.json").write_text("[]")
    assert "test.json is missing or damaged" in cli("report", "run", "--out", "r.html", code=1).err
    Scorer.load("run")


def test_column_flags_are_remembered_and_yield_to_other_columns_and_flags():
    rows = [(*row[:3], round(row[3]), n % 6, 2) for n, row in enumerate(ROWS)]
    write_csv("a.csv", rows, ("key", "mine", "yours", "x", "y", "z"))
    flags = ["--text-a", "mine", "--text-b", 3, "--id", "key", "--raters", "x,y,z"]
    flags += [
        "--target",
        "disagreement",
        "--features",
        "overlap",
        "--test",
        "a.csv",
        "--keep-leaks",
    ]
    trained = train("run", *flags)
    assert cli(*EVALUATE, "a.csv").json == pytest.approx(trained["test"])
    write_csv("moved.csv", [(b, a, id) for id, a, b, _ in ROWS], ("yours", "mine", "note"))
    write_csv("usual.csv", ROWS)
    expected = Scorer.load("run").score([row[1:3] for row in ROWS])
    for data in ("a.csv", "moved.csv", "usual.csv", "-"):
        stdin = Path("moved.csv").read_bytes()
        cli("predict", "run", data, "--out", "p.csv", "--overwrite", stdin=stdin)
        assert [float(row["prediction"]) for row in read_csv("p.csv")] == pytest.approx(expected)
    assert Scorer.load("run").score(pd.read_csv("moved.csv")) == pytest.approx(expected)
    assert cli(*EVALUATE, "a.csv", "--label", "z").json["spearman"] is None


def test_a_run_from_a_file_with_no_header_reads_files_with_and_without_one():
    Path("a.csv").write_text("".join(f"{s},{id},{a},{b}\n" for id, a, b, s in ROWS))
    train("run", "--no-header", "--text-a", 3, "--text-b", 4, "--label", 1, "--features", "overlap")
    bare, usual = (cli(*EVALUATE, x) for x in ("a.csv", write_csv("b.csv", ROWS)))
    assert bare.json == usual.json and bare.json["n"] == 80


def test_runs_lists_what_differs_and_marks_the_same_rows():
    write_csv("a.csv", ROWS)
    train("runs/poor", "--features", "length", "--cv", 2)
    train("runs/good", "--features", "overlap", "--cv", 3, "--seed", 1)
    train("runs/deep/alone", "--features", "overlap", "--set", "holdout=0.1")
    shutil.copytree("runs/good", "runs/.draft"), shutil.copytree("runs/good", "runs/broken")
    Path("runs/broken/run.json").write_text("{")
    listed = cli("runs", "--sort", "spearman", "--json")
    runs = {Path(row["run"]).name: row for row in listed.json["runs"]}
    assert len(runs) == 3 and list(runs)[-1] == "poor" and "broken" in listed.err
    good, poor, alone = (runs[name]["dev"]["rows"] for name in ("good", "poor", "alone"))
    assert good == poor != alone
    assert runs["good"]["differs"] == {"features": ["overlap"], "holdout": None, "seed": 1}
    for sort, last in (("mse", "poor"), ("time", "alone"), ("name", "poor"), ("seed", "good")):
        assert trainers.list_runs(sort=sort)[-1]["run"].endswith(last)
    single, shared, _ = cli("runs", "--sort", "name").out.split("\n\n")
    assert shared.startswith("Validated on 80 rows of a.csv:") and "8 rows of a.csv" in single
    assert "features=length seed=0" in shared and "good" in shared
    assert "no 'test.mse' to sort by" in cli("runs", "--sort", "test.mse", code=2).err
    assert "not a folder" in cli("runs", "nowhere", code=1).err


def test_runs_and_reports_name_the_data_and_the_vectors_that_differ(bert):
    cached = "--model", bert, "--encode-missing", "--dev", write_csv("dev.csv", ROWS[60:])
    train("runs/a", *cached, "--pool", "mean", data=write_csv("a.csv", ROWS[:30]))
    train("runs/b", *cached, "--pool", "cls", data=write_csv("a.csv", ROWS[:40]))
    train("runs/c", *cached, "--pool", "cls", data=write_csv("b.csv", ROWS[:50]))
    title, _, a, b, c = cli("runs", "--sort", "name").out.splitlines()
    assert title == "Validated on 20 rows of dev.csv:"
    assert a.endswith("train=a.csv (variant 1) pool=mean") and "(variant 2) pool=cls" in b
    assert c.endswith("train=b.csv pool=cls")
    cli("report", "runs", "--out", "page.html")
    assert "train=b.csv pool=cls" in Path("page.html").read_text()


def test_a_score_with_kept_leaks_is_marked_wherever_it_is_shown():
    given = "--features", "overlap", "--test", write_csv("test.csv", ROWS[45:65])
    given += "--dev", write_csv("dev.csv", ROWS[65:])
    write_csv("a.csv", ROWS[:50])
    train("runs/honest", *given), train("runs/leaky", *given, "--keep-leaks")
    honest, leaky = cli("runs", "--sort", "name").out.splitlines()[2:]
    assert "with 5 leaked rows" in leaky and "leaked" not in honest
    said = [line for line in trainers.report("runs", "page.html")["conclusion"] if "inflat" in line]
    assert said == ["leaky was trained on 5 of these rows, which inflates its score."]


def test_f1_of_different_positive_classes_is_not_ranked_and_a_page_names_what_differs():
    rows = [{"a": x[1], "b": x[2], "label": "near" if x[3] > 2.5 else "far"} for x in ROWS]
    how = {"metric": "f1", "text_a": "a", "text_b": "b"} | CACHED
    for trainer, name in (("linear", "near"), ("forest", "far")):
        trainers.train(trainer, rows, out=f"runs/{name}", settings={"positive": name}, cv=2, **how)
    assert "differ in their positive" in cli("report", "runs", "--out", "a.html", code=2).err
    trainers.report("runs", "a.html", metric="accuracy")
    assert re.search(r">forest [^<]*positive=far", Path("a.html").read_text("utf-8"))


def test_the_worst_errors_show_their_target_words_even_late_in_a_long_text():
    def use(text, number):
        before = f"{text} " * (1 + 40 * (number % 2))
        return Span(f"{before}<bank> {text}", len(before), len(before) + 6)

    texts = [(use(row[1], n), use(row[2], n)) for n, row in enumerate(ROWS)]
    trainers.train("overlap", trainers.Pairs.of(texts, [row[3] for row in ROWS]), out="run")
    trainers.report("run", "page.html")
    assert Path("page.html").read_text("utf-8").count("<mark>&lt;bank&gt;</mark>") == 2 * WORST


def test_train_ends_with_commands_that_run_and_a_report_opens_with_the_errors():
    rows = [list(row.values()) for row in labelled.texts(60, 1)]
    write_csv("a.csv", rows[:48], ("text", "label"))
    rows[48][1] = next(label for _, label in rows if label != rows[48][1])
    write_csv("NEW.csv", rows[48:], ("text", "label"))
    data = "--train", "a.csv", "--test", "NEW.csv", "--features", "words", "--metric", "macro_f1"
    shown = cli("train", "auto", *data, "--out", "my run").out
    assert "selection macro_f1" in shown and "pair" not in shown and "data:" not in shown
    *_, summary, ending = shown.split("\n\n")
    assert "Test: Macro-F1" in summary and "The baseline, a linear model of word" in summary
    for line in ending.splitlines()[1:]:
        cli(*shlex.split(line)[1:])
    page = Path("report.html").read_text()
    order = ["Confusion matrix", "The worst errors", rows[48][0], "by length", "Signature"]
    assert sorted(order, key=page.index) == order
    errors = re.findall("Labelled <strong>(.+?)</strong>, predicted <strong>(.+?)<", page)
    assert errors and all(label != prediction for label, prediction in errors)


def test_older_runs_are_listed_and_reported():
    folder = ROOT / "tests/frozen/runs"
    assert len(trainers.list_runs(folder)) == 15 and "siamese" in cli("runs", folder).out
    cli("report", folder / "mlp", folder / "linear", "--out", "page.html")
    assert re.search(r"Epoch \d+ was kept", Path("page.html").read_text())


@pytest.mark.parametrize("task", ["score", "class", "multilabel"])
@pytest.mark.parametrize("make", [labelled.texts, labelled.pairs])
def test_a_report_concludes_from_the_runs_alone(make, task):
    rows, test = (
        make(75, 1, task),
        [x | {"group": "ab"[n % 2]} for n, x in enumerate(make(60, 2, task))],
    )
    good = trainers.train("linear", rows, test=test, out="good", **CACHED)["test"]
    trainers.train("linear", rows, test=test, out="poor", settings={"features": "length"})
    shutil.copytree("good", "twin"), shutil.rmtree("shards")
    report = trainers.report(["poor", "good", "twin"], "page.html")
    assert report["conclusion"][0].startswith("good is the best of 3 runs")
    assert report["conclusion"][1:3] == [
        "These rows cannot tell it from twin.",
        "It is clearly ahead of poor.",
    ]
    assert report["comparisons"][0]["runs"][0]["interval"] == pytest.approx(bounds(good))
    page = Path("page.html").read_text()
    wanted = ["by group", "by length", "The worst errors"]
    wanted += ["against labels"] if task == "score" else ["Confusion matrix", "Precision and rec"]
    assert all(words in page for words in wanted)
    assert not re.search(r"""(src|href)=["'][^#]|url\((?!#)""", page)


def test_users_text_stays_text_in_pages_and_charts():
    names = {"billing": "<script>$x^$", "delivery": "_配達\x1b&", "returns": "</svg><img src=x>"}
    rows = [
        {"text": x["text"] + " <b>", "label": names[x["label"]], "group": "<i>"}
        for x in labelled.texts(60, 1)
    ]
    trainers.train("mlp", rows, out="<u>", settings={"epochs": 2}, **CACHED)
    cli("report", "<u>", "--out", "page.html")
    page = Path("page.html").read_text("utf-8")
    assert not re.search("<(script|img|b|i|u)[ >]", page) and "&lt;script&gt;$x^$</text>" in page
    for chart in [*re.findall("<svg.*?</svg>", page, re.DOTALL), Path("<u>/loss.svg").read_text()]:
        ElementTree.fromstring(chart)
    assert "kept: epoch" in Path("<u>/loss.svg").read_text()


def test_runs_on_other_rows_are_not_ranked_and_nothing_is_overwritten(run):
    train("other", "--features", "overlap", data=write_csv("a.csv", ROWS))
    report = ["report", run, "other", "--out"]
    assert "none is ranked" in cli(*report, "page.html").out
    assert "exists" in cli(*report, "page.html", code=2).err
    assert "end in .html" in cli(*report, "other/run.json", "--overwrite", code=2).err
    assert "has no 'f1'" in cli(*report, "new.html", "--metric", "f1", code=2).err
    assert "is not a run" in cli("report", "a.csv", "--out", "new.html", code=1).err


def test_only_drawing_imports_the_plotting_library(run, corpus):
    code = """
import sys, trainers
[getattr(trainers, name) for name in trainers.__all__]
trainers.list_runs(sys.argv[1]), trainers.evaluate(*sys.argv[1:])
print({"matplotlib", "jinja2"} & set(sys.modules))"""
    assert python(code, run, corpus / "test.csv") == "set()\n"


def test_a_run_from_one_vote_a_row_is_evaluated_with_no_flags():
    votes = [(a, b, who, round(x) + (who == "c")) for _, a, b, x in ROWS for who in "abc"]
    write_csv("a.csv", votes, ("text_a", "text_b", "who", "mark"))
    flags = ["--rater", "who", "--label", "mark", "--target", "median", "--features", "overlap"]
    trained = train("run", *flags, "--test", "a.csv", "--keep-leaks")["test"]
    assert cli(*EVALUATE, "a.csv").json == pytest.approx(trained)
    assert cli(*EVALUATE, write_csv("b.csv", ROWS)).json["n"] == 80
