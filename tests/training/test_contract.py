"""What every trainer promises, for scores of pairs and then for every other task."""

import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import labelled
import numpy as np
import pytest
import torch
from helpers import related_pairs

import trainers
from embedcache import UsageError
from trainers import Pairs, Scorer
from trainers.metrics import spearman
from trainers.models import TRAINERS, suits

TEST = related_pairs(60, seed=2)
PAIRS, LABELS = [row[1:3] for row in TEST], np.array([row[3] for row in TEST])


@pytest.fixture(scope="module", params=TRAINERS)
def train(request, corpus, bert):
    name = request.param
    model = {"lstm": corpus / "words", "bilstm": corpus / "words", "siamese": bert}.get(name)

    def run(out, data=corpus / "train.csv", settings=None, **keywords):
        quick = {"epochs": 2} if model else {"trees": 30} if name in ("forest", "xgboost") else {}
        settings = quick | {"holdout": 0.2} | (settings or {})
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
    again = Scorer.load(train("again", settings={"holdout": 0})["run"])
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


def test_several_threads_score_as_one_does(report):
    expected = Scorer.load(report["run"]).score(PAIRS)
    scorer = Scorer.load(report["run"])
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda at: scorer.score(PAIRS[at:]), range(24)))
    assert all(np.allclose(scores, expected[at:], atol=1e-4) for at, scores in enumerate(found))


def test_the_ranks_do_not_depend_on_the_labels_scale(report, train, corpus):
    rows = trainers.read_pairs(corpus / "train.csv").rows
    train("tiny", Pairs([replace(row, label=row.label * 1e-5) for row in rows]), {"holdout": 0})
    tiny, usual = (Scorer.load(run).score(PAIRS) for run in ("tiny", report["run"]))
    assert spearman(tiny, usual) > 0.98


def test_weights_change_the_fit_unless_they_are_turned_off(train, corpus):
    rows = trainers.read_pairs(corpus / "train.csv").rows[:48]
    blocked = Pairs([replace(row, block=str(min(n, 24))) for n, row in enumerate(rows)])
    scores = [
        Scorer.load(train(None, blocked, {"holdout": 0, "weighted": on})["run"]).score(PAIRS)
        for on in (True, False)
    ]
    assert np.abs(scores[0] - scores[1]).max() > 1e-5


@pytest.mark.skipif(os.name != "posix", reason="needs a umask")
def test_every_file_of_a_run_and_its_bundle_follows_the_umask(train):
    def modes(folder):
        return {(path.is_dir(), path.stat().st_mode & 0o777) for path in Path(folder).rglob("*")}

    before, shared = os.umask(0o002), {(True, 0o775), (False, 0o664)}
    try:
        train("runs/run", Pairs.of(PAIRS[:20], LABELS[:20]))
        assert modes("runs") == shared
        os.chmod("runs/run/weights.safetensors", 0o600)
        trainers.bundle("runs/run", "bundles/run")
        assert modes("bundles") == shared
    finally:
        os.umask(before)


def test_training_and_scoring_on_the_cpu_leave_a_gpu_alone(train, monkeypatch):
    """The GPU is simulated: it is counted, and any use of it fails."""

    def used(*_, **__):
        raise AssertionError("CUDA was used")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", used)
    for name in ("get_rng_state", "set_rng_state", "manual_seed", "manual_seed_all", "_lazy_init"):
        monkeypatch.setattr(torch.cuda, name, used)
    state = torch.get_rng_state()
    train("run", Pairs.of(PAIRS[:20], LABELS[:20]), device="cpu")
    assert np.isfinite(Scorer.load("run", device="cpu").score(PAIRS)).all()
    assert torch.equal(state, torch.get_rng_state())


# Each task's data, with its number of classes, and the metric that ranks it.
TASKS = [
    (labelled.texts, "score", 0, "spearman"),
    (labelled.texts, "class", 3, "accuracy"),
    (labelled.texts, "multilabel", 3, "micro_f1"),
    (labelled.pairs, "class", 2, "accuracy"),
    (labelled.pairs, "multilabel", 2, "micro_f1"),
]
CASES = {
    f"{name}-{task}-{make.__name__}": (name, make, task, metric)
    for make, task, classes, metric in TASKS
    for name in TRAINERS
    if suits(
        name,
        {task, "two classes"} if (task, classes) == ("class", 2) else {task},
        make is labelled.pairs,
    )
}


class Case:
    def __init__(self, folder, bert, name, make, task, metric):
        self.folder, self.name, self.task, self.metric = folder, name, task, metric
        self.model = bert if name == "siamese" else labelled.BAG
        self.rows, self.test = make(150, 1, task), make(60, 2, task)
        self.report = self.train("run", self.rows, test=self.test)
        model = labelled.BAG if self.report["spaces"] else None
        self.scorer = Scorer.load(self.report["run"], model=model, keep=False)

    def train(self, out, rows, holdout=0.2, **keywords):
        quick = {"trees": 30} if self.name in ("forest", "xgboost") else {}
        if self.name == "siamese":
            quick = {"learning_rate": 2e-3, "epochs": 8, "dropout": 0}
        given = {"shards": self.folder / "shards", "model": self.model, "encode_missing": True}
        given |= {"out": self.folder / out, "settings": quick | {"holdout": holdout}}
        return trainers.train(self.name, rows, **given, **keywords)

    def outputs(self, rows, scorer=None):
        scorer = scorer or self.scorer
        return scorer.score(rows) if self.task == "score" else scorer.probabilities(rows)


@pytest.fixture(scope="module", params=CASES)
def case(request, bert, tmp_path_factory):
    return Case(tmp_path_factory.mktemp("case"), bert, *CASES[request.param])


def test_it_learns_each_task_and_the_saved_run_scores_as_it_did(case):
    assert case.report["task"] == case.task
    assert min(case.report[part][case.metric] for part in ("dev", "test")) > 0.75
    again = trainers.evaluate(case.scorer, case.test)
    for figure in (case.metric, "mse" if case.task == "score" else "log_loss"):
        assert again[figure] == pytest.approx(case.report["test"][figure], abs=1e-4)


def test_a_prediction_follows_from_its_probabilities(case):
    outputs, predicted = case.outputs(case.test), case.scorer.predict(case.test)
    classes = np.array(case.scorer.classes)
    if case.task == "score":
        assert np.array_equal(outputs, predicted)
    elif case.task == "class":
        assert predicted == classes[outputs.argmax(axis=1)].tolist()
        assert np.allclose(outputs.sum(axis=1), 1)
    else:
        cuts = list(case.scorer.thresholds.values())
        assert predicted == [classes[row >= cuts].tolist() for row in outputs]


def test_an_output_depends_on_no_company_thread_or_process(case):
    outputs = case.outputs(case.test)
    copy = pickle.loads(pickle.dumps(case.scorer))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda at: case.outputs(case.test[at:], copy), [0, 1, 30, 59]))
    assert all(np.allclose(each, outputs[-len(each) :], atol=1e-4) for each in found)
    assert case.outputs([]).shape == (0, *outputs.shape[1:])
    odd = [("", "unseen 河")] if "text_a" in case.rows[0] else ["", "unseen 河"]
    assert np.isfinite(case.outputs(odd)).all()


def test_a_few_rows_train_and_the_same_seed_gives_the_same_outputs(case):
    runs = [case.train(str(share), case.rows[:9], share)["run"] for share in (0.2, 0)]
    first, second = (case.outputs(case.test, Scorer.load(run)) for run in runs)
    assert np.isfinite(first).all() and np.array_equal(first, second)


@pytest.mark.parametrize("name", ["cosine", "overlap", "ordinal", "lstm"])
def test_a_trainer_that_does_not_suit_the_task_names_those_that_do(name):
    with pytest.raises(UsageError, match="3 classes of single texts; use one of linear, kernel"):
        trainers.train(name, labelled.texts(30, 1))
