"""What a release stored opens whole, and gives the answers that it gave then."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_sound, cli, hasher, numbered, true_vectors

import trainers
from embedcache import Cache, Index, Span
from trainers import Scorer

FROZEN = ROOT / "tests/frozen"
CLASSES = FROZEN / "classes"
SCORE_RUNS = sorted(path.name for path in (FROZEN / "runs").iterdir())
CLASS_RUNS = sorted(path.name for path in (CLASSES / "runs").iterdir())


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def assert_predicts_as_it_did(scorer, name):
    rows = read_rows(CLASSES / "expected" / f"{name}.jsonl")
    inputs = [row.get("text") or (row["text_a"], row["text_b"]) for row in rows]
    assert scorer.predict(inputs) == [row["prediction"] for row in rows]
    assert {f"p_{each}" for each in scorer.classes} == {key for key in rows[0] if key[:2] == "p_"}
    expected = np.array([[row[f"p_{each}"] for each in scorer.classes] for row in rows])
    assert scorer.probabilities(inputs) == pytest.approx(expected, abs=1e-4)


def test_the_cache_and_its_index_open(caplog):
    shutil.copytree(FROZEN / "shards", "shards")
    assert_sound("shards")
    texts = numbered(0, 24)
    for dtype in ("fp32", "fp16"):
        assert np.array_equal(
            Cache("shards", hasher(), store_dtype=dtype).get(texts), true_vectors(texts)
        )
    assert Cache("shards", pool="span").get(Span("ban kol", 4, 7)).shape == (32,)
    index = Index(Cache("shards", hasher()))
    assert index.update()["added"] == 0 and index.search("text 5", 1)[0][0].text == "text 5"
    assert not caplog.text


def test_a_pickled_cache_reads_and_derives():
    shutil.copytree(FROZEN / "shards", "shards")
    cache, texts = pickle.loads((FROZEN / "cache.pickle").read_bytes()), numbered(0, 20)
    assert np.array_equal(cache.get(texts), true_vectors(texts))
    assert np.array_equal(cache.encode(texts, truncate_dim=4), true_vectors(texts)[:, :4])


@pytest.mark.parametrize("name", SCORE_RUNS)
def test_a_run_scores_as_it_did(name):
    stored = trainers.read_pairs(FROZEN / "runs" / name / "expected.csv")
    model = FROZEN / "words.vec" if "lstm" in name else None
    scorer = Scorer.load(FROZEN / "runs" / name, FROZEN / "shards", model=model, encode=False)
    assert scorer.score(stored) == pytest.approx(stored.labels, abs=1e-4)


@pytest.mark.parametrize("name", CLASS_RUNS)
def test_a_run_classifies_as_it_did(name):
    scorer = Scorer.load(CLASSES / "runs" / name, CLASSES / "shards", encode=False)
    assert_predicts_as_it_did(scorer, name)


@pytest.mark.parametrize("name", ["linear-class-pairs", "xgboost-multilabel-pairs"])
def test_predict_writes_the_columns_that_it_wrote(name):
    shutil.copytree(CLASSES / "shards", "shards")
    run, data = CLASSES / "runs" / name, CLASSES / "pairs.jsonl"
    cli("predict", run, data, "--shards", "shards", "--out", "out.jsonl")
    expected = read_rows(CLASSES / "expected" / f"{name}.jsonl")
    for row, then in zip(read_rows("out.jsonl"), expected, strict=True):
        assert row.pop("prediction") == then.pop("prediction")
        assert row == pytest.approx(then, abs=1e-4)


def test_a_bundle_and_its_pickle_need_no_cache():
    assert_predicts_as_it_did(Scorer.load(CLASSES / "bundle"), "bundle")
    assert_predicts_as_it_did(pickle.loads((CLASSES / "bundle.pickle").read_bytes()), "bundle")


def test_a_pickled_scorer_keeps_its_threshold():
    shutil.copytree(CLASSES / "shards", "shards")
    scorer = pickle.loads((CLASSES / "scorer.pickle").read_bytes())
    assert scorer.threshold == 0.9
    assert_predicts_as_it_did(scorer, "scorer")
    assert_predicts_as_it_did(pickle.loads(pickle.dumps(scorer)), "scorer")


def test_runs_are_listed_with_their_stored_scores():
    listed = {
        Path(row["run"]).name: row for row in cli("runs", CLASSES / "runs", "--json").json["runs"]
    }
    assert sorted(listed) == CLASS_RUNS
    for name, row in listed.items():
        stored = json.loads((CLASSES / "runs" / name / "run.json").read_text())["metrics"]
        assert row["dev"]["accuracy"] == stored["dev"]["accuracy"]
        assert row["test"]["accuracy"] == stored["test"]["accuracy"]
    assert listed["siamese-class-pairs"]["signature"] == (
        "data:9961+0a38|space:none|trainer:siamese|settings:bf493f|seed:0|v:0.1.0"
    )


@pytest.mark.parametrize(
    "names", [("linear-class-pairs", "cosine-class-pairs"), ("siamese-multilabel-texts",)]
)
def test_a_report_shows_the_held_out_rows(names):
    cli("report", *(CLASSES / "runs" / name for name in names), "--out", "page.html")
    page = Path("page.html").read_text()
    for name in names:
        rows = json.loads((CLASSES / "runs" / name / "held-out/test.json").read_text())
        wrong = [row["texts"][0] for row in rows if row["prediction"] != row["label"]]
        assert name in page and wrong and all(text in page for text in wrong)
