"""`tune`, and the settings and prompts of `compare`."""

import json
import re
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import labelled
import pytest
from helpers import cli, hasher, related_pairs, write_csv
from labelled import BAG

import embedcache
import trainers
from embedcache import UsageError, lookup
from trainers import Scorer, pacing
from trainers.api.tuning import grid
from trainers.features.extraction import Features
from trainers.models import TRAINERS, suits
from trainers.models.settings import make_settings, model_class
from trainers.selection.stack import Stack

CACHED = {"model": BAG, "encode_missing": True, "cv": 3}
SCORED = labelled.pairs(90, 1, "score")
EVERY_KIND = pytest.mark.parametrize(
    ("make", "task"),
    [(m, t) for m in (labelled.texts, labelled.pairs) for t in ("score", "class", "multilabel")],
)


@EVERY_KIND
def test_a_trial_scores_as_train_does_and_the_best_is_an_ordinary_run(make, task):
    rows = make(75, 1, task)
    tuned = trainers.tune("linear", rows, search={"penalty": [1e5, 0.5]}, **CACHED)
    trained = trainers.train("linear", rows, settings={"penalty": 0.5}, **CACHED)
    metric = trained["dev"]["metric"]
    assert tuned["best"] == {"penalty": 0.5} and tuned["signature"] == trained["signature"]
    assert tuned["tuned"][0][metric] == trained["dev"][metric] and tuned["dev"]["n"] == 75
    scores = [
        trainers.evaluate(each["run"], make(30, 2, task), model=BAG) for each in (tuned, trained)
    ]
    assert scores[0] == scores[1]


@pytest.mark.parametrize(("trainer", "name"), [("kernel", "gamma"), ("mlp", "learning_rate")])
def test_each_folds_features_are_made_once_and_change_no_score(trainer, name, monkeypatch):
    calls, fit = [], Features.fit
    monkeypatch.setattr(Features, "fit", lambda *given: calls.append(1) or fit(*given))
    search = {name: [0.01, 0.1], "features": ["cosine,learned", "topic,diff"]}
    tuned = trainers.tune(trainer, SCORED, search=search, settings={"holdout": 0}, **CACHED)[
        "tuned"
    ]
    assert (len(tuned), len(calls)) == (
        4,
        2 * 3 + 2,
    )  # The last are the winner's and the baseline's.
    for row in tuned:
        alone = trainers.train(trainer, SCORED, settings=row["set"], **CACHED)
        assert row["spearman"] == pytest.approx(alone["dev"]["spearman"])


def test_neither_the_dev_nor_the_test_set_chooses():
    other = labelled.pairs(40, 2, "score")
    upside_down = [row | {"label": 5 - row["label"]} for row in other]
    search = {"features": ["length", "overlap"]}
    for held in (other, upside_down):
        report = trainers.tune("linear", SCORED, held, held, search=search, **CACHED)
        assert report["best"] == {"features": ("overlap",)} and report["dev"]["n"] == 40
    assert report["test"]["spearman"] < -0.5


def test_a_spent_budget_leaves_the_defaults_and_a_set_value_is_not_searched():
    report = trainers.tune("linear", SCORED, budget=0, **CACHED)
    assert len(report["tuned"]) == 1 and report["untried"] > 10
    assert report["signature"] == trainers.train("linear", SCORED, **CACHED)["signature"]
    tuned = trainers.tune("linear", SCORED, settings={"penalty": 7}, **CACHED)["tuned"]
    assert len(tuned) == 3 and all(list(row["set"]) == ["features"] for row in tuned)


@EVERY_KIND
def test_every_trainer_has_a_default_search_of_settings_that_it_takes(make, task):
    pairs = trainers.read_pairs(make(30, 1, task))
    for name in [name for name in TRAINERS if suits(name, {task}, pairs.paired)]:
        search = model_class(name).search_for(make_settings(name, None, {}, pairs), pairs)
        assert len({make_settings(name, None, x, pairs) for x in grid(search, 0)}) > 1


def test_tune_on_the_command_line_goes_on_after_a_setting_that_fails():
    tune = ["tune", "linear", "--train", write_csv("a.csv", related_pairs(60, 1)), "--cv", 2]
    tries = ["--try", "features=overlap,length", "--try", "features=words", "--try", "penalty=1,9"]
    done = cli(*tune, *tries, "--try", "penalty=1.0", "--out", "run")
    assert done.err.count("failed: only kernel") == 2 and "The best is features=over" in done.out
    assert len(json.loads(Path("run/run.json").read_text())["tuned"]) == 4
    for flags, reason in (
        ("--try penalty=1,x", "penalty is 'x'"),
        ("--try nope=1", "no setting 'nope'"),
        ("--try penalty", "write it as KEY=VALUE"),
        ("--try penalty=1 --set penalty=2", "both set and searched"),
        ("--try features=words", "only kernel"),
    ):
        assert reason in cli(*tune, *flags.split(), code=2).err


@EVERY_KIND
def test_compare_saves_its_winner(make, task):
    rows = make(60, 1, task)
    report = trainers.compare([BAG], [], rows, out="out", cv=2, settings={"penalty": 0.5})
    best, metric = report["results"][0], report["metric"]
    [run] = trainers.list_runs("out")
    assert (run["run"], run["trainer"]) == (report["run"], best["trainer"])
    assert run["dev"][metric] == report["dev"][metric] and report["settings"]["linear"] == {
        "penalty": 0.5
    }
    assert trainers.evaluate(report["run"], make(60, 2, task), model=BAG)[metric] > 0.7


def test_timing_a_cached_encoder_writes_no_text_to_disk(bert, monkeypatch):
    rows, left = related_pairs(43, seed=7), []
    embedcache.build([x for row in rows for x in row[1:3]], "shards", bert, keep_texts=False)
    monkeypatch.setattr(tempfile, "tempdir", str(Path("scratch").resolve()))
    monkeypatch.setattr(tempfile.TemporaryDirectory, "cleanup", lambda self: left.append(self))
    Path("scratch").mkdir()
    trainers.compare([bert], ["cosine"], write_csv("a.csv", rows), out="out", shards="shards")
    (cache,) = {each.parents[1] for each in Path("scratch").rglob("*.h5")}
    assert not any(lookup.keeps_texts(cache, space) for space in embedcache.spaces(cache))


def test_compare_takes_features_and_prompts_and_times_a_cached_encoder(bert, corpus):
    shutil.copytree(corpus / "shards", "shards")
    shutil.copytree(bert, "twin")
    data = write_csv("a.csv", related_pairs(240, seed=1)[:41])
    words = ["compare", "--model", bert, "--model", "twin", "--train", data, "--cv", 2, "--json"]
    words += ["--features", "cosine,standard", "--set", "linear.penalty=3", "--out"]
    done = cli(*words, "out", "--model-prompt", "twin=q=a: ", "--model-prompt", "twin=ban ")
    rows, page = done.json["results"], Path("out/report.html").read_text()
    assert {row["prompt"] for row in rows} == {"", "q=a: ", "ban "} and len(rows) == 6
    assert f"Timing {bert}" in done.err and all(row["texts_per_second"] > 0 for row in rows)
    assert done.json["settings"]["cosine"] == {} and "features=cosine,standard penalty=3" in page
    assert Scorer.load("out/best").opened.run.spaces[0].id == rows[0]["space"]
    assert "not compared" in cli(*words, "x", "--model-prompt", "other=q", code=2).err
    with pytest.raises(UsageError, match="no setting 'depth'"):
        trainers.compare([bert], [], data, out="x", settings={"depth": 2})


@pytest.mark.parametrize("trainer", ["cosine", "overlap", "ordinal", "auto", "lstm", "siamese"])
def test_other_trainers_are_tuned_too(trainer, bert, corpus):
    model = {"lstm": corpus / "words", "siamese": bert, "overlap": None}.get(trainer, BAG)
    settings = {"epochs": 1} if trainer in ("lstm", "siamese") else {}
    keywords = {"model": model, "encode_missing": True, "cv": 2, "settings": settings}
    report = trainers.tune(trainer, SCORED[:40], search={"weighted": "true,false"}, **keywords)
    assert len(report["tuned"]) == 2 and report["dev"]["spearman"] > 0


def test_a_budget_that_ends_within_a_stack_leaves_the_finished_trials(monkeypatch):
    """The clock jumps past the search's deadline as the second trial's stack begins."""
    real, now = Stack.learn, [0.0]

    def learn(self, *given):
        now[0] += 50 * ("length" in self.settings.features)
        return real(self, *given)

    monkeypatch.setattr(Stack, "learn", learn)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    search, settings = {"features": ["cosine", "cosine,length"]}, {"holdout": 0}
    report = trainers.tune(
        "auto", SCORED[:30], search=search, settings=settings, budget=40, **CACHED
    )
    assert (report["best"], report["untried"]) == ({"features": ("cosine",)}, 1)


@pytest.mark.parametrize("drop", [True, False])
def test_compare_says_when_kept_leaks_inflate_its_score(drop):
    test = SCORED[:5] + labelled.pairs(20, 2, "score")
    trainers.compare([BAG], ["cosine"], SCORED, test, out="out", drop_leaks=drop)
    said = "It was trained on 5 of these rows" in Path("out/report.html").read_text("utf-8")
    assert said != drop


def test_in_compare_dev_picks_and_test_is_reported():
    """The test labels are upside down, so the worse encoder does better on them."""
    test = [row | {"label": 5 - row["label"]} for row in labelled.pairs(40, 2, "score")]
    report = trainers.compare([hasher(), BAG], ["cosine"], SCORED, test, out="out")
    good, poor = report["results"]
    assert (
        good["model"] == "bag"
        and good["picked_by"] > 0.7
        and good["spearman"] < -0.7 < poor["spearman"]
    )
    assert (
        "Validation picks bag with cosine. On test rows, its Spearman is -0."
        in Path("out/report.html").read_text()
    )
    trainers.train("cosine", SCORED, test=test, model=hasher(), out="poor")
    first, _, behind = trainers.report(["poor", "out/best"], "page.html")["conclusion"][
        0
    ].partition(", and has")
    assert first == "best is the best of 2 runs by its dev score"
    assert "Spearman -0." in behind


@pytest.mark.parametrize("verb", ["train", "tune", "compare", "review"])
def test_long_work_shows_the_time_left_from_python(verb, monkeypatch, capsys):
    monkeypatch.setattr(pacing, "LINE_SECONDS", 0)
    rows, given = SCORED[:20], {"model": BAG, "encode_missing": True}
    calls = {
        "train": partial(trainers.train, "auto", rows, settings={"budget": 0}, **given),
        "tune": partial(trainers.tune, "cosine", rows, **given),
        "compare": partial(trainers.compare, [BAG], [], rows, out="out", overwrite=True),
        "review": partial(trainers.review, rows, **given),
    }
    calls[verb]()
    shares = list(map(int, re.findall(r"(\d+)%, about \d\d:\d\d left", capsys.readouterr().err)))
    assert len(shares) > 3 and shares == sorted(shares) and shares[-1] >= 80
    calls[verb](progress=False)
    assert not capsys.readouterr().err
