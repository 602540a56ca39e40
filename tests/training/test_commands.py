import json
import os
import shlex
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import toy_models
from helpers import cli, flip, hasher, python, read_csv, related_pairs, write_comedi, write_csv

import embedcache
import trainers
from embedcache import Cache
from trainers import Pairs, Scorer
from trainers.runs import loading

ROWS = related_pairs(30, seed=9)


def test_a_trainer_never_encodes_by_surprise_and_its_advice_works(bert):
    write_csv("my data.csv", ROWS, ("id", "My text", "Theirs", "vote"))
    Cache("shards", bert, layer=1).encode(ROWS[0][1])
    train = ["train", "cosine", "--train", "my data.csv", "--raters", "vote"]
    train += ["--text-a", "My text", "--text-b", "3"]
    error = cli(*train, code=1).err
    assert "59 of 60 texts have no vector" in error
    cli(*shlex.split(error.partition("run: embedcache ")[2]))
    cli(*train)
    assert (
        len(
            cli(
                *train, "--model", bert, "--layer", 1, "--layer", 2, "--encode-missing", "--json"
            ).json["spaces"]
        )
        == 2
    )
    assert cli(*train, code=2).err.count("layer=") == 2
    assert sorted(os.listdir("runs")) == ["cosine", "cosine-2"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--set nope=1", "linear has no setting 'nope'; it has: calibrate_to, class_weight"),
        ("--set penalty=x", "penalty is 'x'; it must be a number from 0 up"),
        ("--set holdout=1", "holdout is '1'; it must be at least 0 and below 1"),
        ("--features cosine,x", "the features are 'cosine,x'; choose from cosine, standard"),
        ("--preset comedi-paper", "no preset 'comedi-paper'; it has: semrel-paper"),
        ("--target mean", "--target needs votes"),
    ],
)
def test_wrong_settings_are_a_wrong_call(corpus, flags, reason):
    data = ["--train", corpus / "train.csv", "--shards", corpus / "shards"]
    assert reason in cli("train", "linear", *data, *flags.split(), code=2).err
    assert not os.listdir()


def test_leaks_are_found_warned_of_and_dropped():
    write_csv("test.csv", ROWS[:10])
    write_csv("train.csv", [*ROWS[10:], ("x", ROWS[0][2].upper() + "!", ROWS[0][1], 1)])
    data = ["--train", "train.csv", "--test", "test.csv", "--json"]
    assert cli("data", "leaks", *data).json["pairs"] == [
        {"test": "test.csv line 2", "train": "train.csv line 22"}
    ]
    warned = cli("train", "overlap", *data)
    assert "1 of the 10 test rows are in the training data; they are dropped" in warned.err
    assert (warned.json["pairs"], warned.json["leaks"], warned.json["test"]["n"]) == (20, 1, 10)
    kept = cli("train", "overlap", *data, "--keep-leaks").json
    assert (kept["pairs"], kept["test"]["n"], kept["test"]["seen"]) == (21, 10, 1)


def test_nothing_is_overwritten_unasked(run, corpus):
    write_csv("data.csv", ROWS)
    train = ["train", "overlap", "--train", "data.csv", "--out"]
    cli(*train, "run")
    assert "run exists" in cli(*train, "run", code=2).err
    cli(*train, "run", "--overwrite")
    Path("mine").mkdir(), Path("mine/notes.txt").touch()
    for precious, reason in (("mine", "other files"), (".", "input"), ("data.csv", "input")):
        assert reason in cli(*train, precious, "--overwrite", code=2).err
    refused = cli("predict", "run", "data.csv", "--out", "data.csv", "--overwrite", code=2)
    assert "would replace all or part of the input data.csv" in refused.err
    write_csv("bad.csv", [*ROWS, ("x", "", "b", 1)])
    assert "bad.csv line 32" in cli("predict", "run", "bad.csv", "--out", "out.csv", code=1).err
    assert sorted(os.listdir()) == ["bad.csv", "data.csv", "mine", "run"]


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl", ".parquet"])
def test_predict_keeps_rows_and_columns_and_evaluate_joins_them(suffix, ids):
    rows = [(f"-{id}", f"={a}", b, score, "note") for id, a, b, score in ROWS]
    header = ("id" if ids else "ref", "text_a", "text_b", "score", "prediction")
    write_csv("data.csv", rows, header), write_csv("reversed.csv", rows[::-1], header)
    other = write_csv("train.csv", related_pairs(30, seed=8))
    words = "train", "overlap", "--train", other, "--test", "data.csv", "--out", "run", "--json"
    trained = cli(*words).json
    cli("predict", "run", "data.csv", "--out", f"out{suffix}")
    assert cli("evaluate", f"out{suffix}", "reversed.csv", "--json").json == pytest.approx(
        trained["test"]
    )
    if suffix == ".csv":
        written = read_csv("out.csv")
        assert list(written[0]) == [*header, "prediction_2"]
        assert [row["text_a"] for row in written] == ["'" + row[1] for row in rows]
    if suffix == ".xlsx":
        cell = openpyxl.load_workbook("out.xlsx").active["B2"]
        assert (cell.value, cell.data_type) == (rows[0][1], "s")
    write_csv("more.csv", [*rows, ("new", "a", "b", 1, "")], header)
    assert "more.csv line 32" in cli("evaluate", f"out{suffix}", "more.csv", code=1).err


def test_a_semrel_submission(run):
    write_csv("test.csv", [(id, f"{a}\n{b}") for id, a, b, _ in ROWS], ("PairID", "Text"))
    write_csv(
        "gold.csv",
        [(id, f"{a}\n{b}", s) for id, a, b, s in ROWS[::-1]],
        ("PairID", "Text", "Score"),
    )
    cli(
        "predict",
        run,
        "test.csv",
        "--format",
        "semrel",
        "--out",
        "pred_eng_a.csv",
        "--shards",
        "new",
    )
    assert list(read_csv("pred_eng_a.csv")[0]) == ["PairID", "Pred_Score"]
    assert cli("evaluate", "pred_eng_a.csv", "gold.csv", "--json").json["spearman"] > 0.9


@pytest.mark.parametrize("trainer", ["cosine", "lstm"])
def test_a_bundle_needs_nothing_else_and_a_changed_model_is_refused(trainer, bert, corpus):
    shutil.copytree(bert if trainer == "cosine" else corpus / "words", "model")
    write_csv("data.csv", ROWS)
    cli(
        "train",
        trainer,
        "--train",
        "data.csv",
        "--model",
        "model",
        "--encode-missing",
        "--out",
        "run",
    )
    expected = Scorer.load("run", keep=False).score([("ban kol", "ban")])
    cli("bundle", "run", "--out", "bundle")
    Path("model").rename("moved")
    shutil.rmtree("shards", ignore_errors=True)
    for scorer in (Scorer.load("bundle"), Scorer.load("run", model="moved")):
        assert scorer.score([("ban kol", "ban")]) == pytest.approx(expected)
    assert not Path("shards").exists()
    toy_models.save_encoder("model", seed=3)
    assert (
        "now has the content" in cli("predict", "run", "data.csv", "--out", "out.csv", code=1).err
    )


def test_a_run_over_a_custom_encoder():
    pairs = Pairs.of([row[1:3] for row in ROWS], [row[3] for row in ROWS])
    embedcache.build([text for row in ROWS for text in row[1:3]], "shards", hasher())
    trainers.train("linear", pairs, out="run")
    assert np.isfinite(Scorer.load("run", model=hasher()).score([("new", "texts")])).all()
    with pytest.raises(embedcache.ModelError, match="not made by this version"):
        Scorer.load("run", model=hasher(version="2"))


def test_damaged_and_newer_runs_are_refused(run):
    shutil.copytree(run, "run")
    flip("run/weights.safetensors", os.path.getsize("run/weights.safetensors") - 3)
    assert "missing or damaged" in cli("predict", "run", "x", "--out", "o.csv", code=1).err
    Path("run/run.json").write_text('{"format": 3}')
    assert "upgrade" in cli("predict", "run", "x", "--out", "o.csv", code=1).err


def test_train_mlp_is_train_mlp(corpus):
    flags = ["--train", corpus / "train.csv", "--shards", corpus / "shards", "--json"]
    own = python("from trainers.commands.train import train_mlp; train_mlp()", *flags)
    assert json.loads(own)["dev"] == pytest.approx(cli("train", "mlp", *flags).json["dev"])


def test_compare_ranks_reports_failures_and_escapes_texts(bert, corpus):
    rows = [
        (id, a + " <script>", b, score, f"<b>{n % 2}")
        for n, (id, a, b, score) in enumerate(related_pairs(80, 5))
    ]
    write_csv("data.csv", rows, ("id", "text_a", "text_b", "score", "language"))
    words = [
        "compare",
        "--model",
        bert,
        "--model",
        "./nothing",
        "--model",
        corpus / "words",
        "--train",
        "data.csv",
    ]
    words += ["--cv", 3, "--seeds", 2, "--resamples", 200, "--json", "--out"]
    report = cli(*words, "out").json
    best, *rest = report["results"]
    assert (best["trainer"], best["p_vs_best"], len(rest)) == ("linear", None, 3)
    assert (
        best["interval"][0] < best["spearman"] < best["interval"][1]
        and rest[-1]["p_vs_best"] < rest[0]["p_vs_best"]
    )
    assert [each["model"] for each in report["failed"]] == ["./nothing"]
    page = Path("out/report.html").read_text()
    assert (
        "<svg" in page and "&lt;script&gt;" in page and "<script" not in page and "<b>" not in page
    )
    before = sorted(Path("shards").rglob("*"))
    assert report == json.loads(Path("out/report.json").read_text())
    assert cli(*words, "again").json == report | {"run": str(Path("again/best"))}
    assert sorted(Path("shards").rglob("*")) == before


def test_a_file_inside_an_input_is_never_replaced(run):
    write_comedi(Path("english"), 0)
    for out, source in (("english/labels.tsv", "english"), (run / "run.json", run)):
        refused = cli("predict", run, "english", "--out", out, "--overwrite", code=2)
        assert f"would replace all or part of the input {source}" in refused.err


def test_with_one_group_its_name_does_not_change_a_score(corpus):
    trainers.train("kernel", corpus / "train.csv", shards=corpus / "shards", out="run")
    scorer, pairs = Scorer.load("run"), [row[1:3] for row in related_pairs(5, seed=2)]
    assert np.array_equal(scorer.score(pairs), scorer.score(pairs, group="en"))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".parquet"])
def test_predict_takes_no_more_memory_for_more_pairs(suffix, monkeypatch):
    monkeypatch.setattr(loading, "BLOCK_ROWS", 100)
    monkeypatch.setattr("embedcache.tables.writing._PARQUET_BATCH_ROWS", 100)
    cli("train", "overlap", "--train", write_csv("train.csv", ROWS), "--out", "run")
    peaks = []
    for copies in (1, 100, 300):
        write_csv("data.csv", [(id + "x" * 500, *rest) for id, *rest in ROWS] * copies)
        tracemalloc.start()
        cli("predict", "run", "data.csv", "--out", f"{copies}{suffix}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1e6
    rows = trainers.read_pairs(f"300{suffix}", labels=False).rows
    expected = Scorer.load("run").score([row[1:3] for row in ROWS]).tolist() * 300
    assert [float(row.cells["prediction"]) for row in rows] == pytest.approx(expected)
