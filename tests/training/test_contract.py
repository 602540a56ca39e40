"""What every trainer promises."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import related_pairs

import trainers
from trainers import Pairs, Scorer
from trainers.evaluation.metrics import spearman
from trainers.models import TRAINERS

TEST = related_pairs(60, seed=2)
PAIRS, LABELS = [row[1:3] for row in TEST], np.array([row[3] for row in TEST])


@pytest.fixture(scope="module", params=TRAINERS)
def train(request, corpus, bert):
    name = request.param
    model = {"lstm": corpus / "words", "bilstm": corpus / "words", "siamese": bert}.get(name)

    def run(out, data=corpus / "train.csv", **keywords):
        settings = {"epochs": 2} if model else {}
        return trainers.train(
            name,
            data,
            out=out,
            shards=corpus / "shards",
            model=model,
            settings=settings,
            **keywords,
        )

    return run


@pytest.fixture(scope="module")
def report(train, corpus, tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), test=corpus / "test.csv")


def test_it_learns_and_a_moved_run_scores_as_it_did(report):
    shutil.copytree(report["run"], "moved")
    scores = Scorer.load("moved").score(PAIRS)
    assert report["test"]["spearman"] > 0.6 and report["dev"]["n"] > 10
    assert spearman(scores, LABELS) == pytest.approx(report["test"]["spearman"], abs=1e-4)
    assert np.mean(np.square(scores - LABELS)) == pytest.approx(report["test"]["mse"], rel=1e-4)
    assert report["test"]["mse"] < LABELS.var() and 0 <= scores.min() < scores.max() <= 5.2


def test_a_score_depends_on_neither_order_nor_company(report):
    scorer = Scorer.load(report["run"], keep=False)
    scores = scorer.score(PAIRS)
    assert np.allclose(scorer.score([pair[::-1] for pair in PAIRS]), scores, atol=1e-4)
    assert np.allclose(scorer.score(PAIRS[3:4]), scores[3], atol=1e-4)
    assert scorer.score([]).shape == (0,)
    assert np.isfinite(scorer.score([("", " "), ("unseen 河", "ban")], group="new")).all()


def test_the_same_seed_gives_the_same_predictions(report, train):
    again = Scorer.load(train("again")["run"])
    assert np.array_equal(again.score(PAIRS), Scorer.load(report["run"]).score(PAIRS))


def test_a_run_describes_itself_and_holds_no_pickle(report):
    files = [path for path in Path(report["run"]).rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".safetensors", ".svg"}
    record = json.loads(Path(report["run"], "run.json").read_text())
    assert record["data"]["train"]["pairs"] == 240 and record["metrics"]["test"] == report["test"]
    assert Path(report["run"], "loss.svg").exists() == bool(record["curves"])


def test_few_pairs_with_one_label_give_a_reason_and_no_nan(train):
    data = Pairs.of(PAIRS[:9], [2] * 9)
    report = train("flat", data)
    assert report["dev"]["spearman"] is None and "constant" in report["dev"]["reason"]
    assert Scorer.load("flat").score(PAIRS[:2]) == pytest.approx([2, 2])
