import json
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import labelled
import numpy as np
import pytest
import torch
from helpers import ROOT, cli, hasher, read_csv, related_pairs, write_comedi
from labelled import dataset

import embedcache
import trainers
from embedcache import Span
from trainers import Pairs, Scorer
from trainers.features import lexical
from trainers.features.extraction import Features
from trainers.matrix import Matrix
from trainers.metrics import spearman
from trainers.models import boosting, trees
from trainers.models.base import Resources
from trainers.models.forest import Forest
from trainers.models.neural import loop
from trainers.models.neural.mlp import MLP
from trainers.models.settings import make_settings
from trainers.models.ubjson import booster_arrays
from trainers.runs.record import Run
from trainers.selection.search import search
from trainers.solvers import ridge

PRESETS = tomllib.loads((ROOT / "trainers/presets.toml").read_text())
PAIRS = [row[1:3] for row in related_pairs(60, seed=2)]
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(80, 5)).astype(np.float32), RNG.normal(size=80)
DATA = dataset([("a", "b")] * 80, Y, None).with_features(Matrix(X, (), np.zeros(80, int)))


@pytest.mark.parametrize(("preset", "trainer"), [(p, t) for p in PRESETS for t in PRESETS[p]])
def test_every_preset_trains(preset, trainer, corpus, bert):
    model = {"lstm": corpus / "words", "bilstm": corpus / "words", "siamese": bert}.get(trainer)
    short = {"epochs": 1} if model else {}
    trainers.train(
        trainer,
        corpus / "test.csv",
        out="run",
        shards=corpus / "shards",
        model=model,
        preset=preset,
        settings=short,
    )
    stored = json.loads(Path("run/run.json").read_text())["settings"]
    assert stored == stored | PRESETS[preset][trainer] | short | (
        {"model": bert} if model == bert else {}
    )
    assert np.isfinite(Scorer.load("run").score(PAIRS)).all()


def test_the_papers_mlp_has_the_papers_shape():
    net = MLP(make_settings("mlp", "comedi-paper", {}), DATA.task, Resources()).network(1536)
    assert [type(layer).__name__ for layer in net[:4]] == [
        "Linear",
        "BatchNorm1d",
        "ReLU",
        "Dropout",
    ]
    assert [layer.out_features for layer in net[::4]] == [512, 256, 128, 64, 1] and net[3].p == 0.3


def test_the_loop_equals_torchs_own_adamw_and_halves_on_a_plateau():
    x, y = torch.from_numpy(X), torch.from_numpy(Y).float()
    ours, plain = torch.nn.Linear(5, 1), torch.nn.Linear(5, 1)
    plain.load_state_dict(ours.state_dict())
    settings = loop.Schedule(
        epochs=6, batch_size=80, learning_rate=0.05, clip=0.1, decay="plateau", keep_best=False
    )
    loop.run(
        ours,
        80,
        lambda at: (ours(x[at])[:, 0] - y[at]).square().mean(),
        lambda: 1.0,
        settings,
        0,
    )
    optimiser = torch.optim.AdamW(plain.parameters(), 0.05, weight_decay=0.01)
    for epoch in range(6):
        optimiser.param_groups[0]["lr"] = 0.05 if epoch < 4 else 0.025
        optimiser.zero_grad()
        (plain(x)[:, 0] - y).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.1)
        optimiser.step()
    assert torch.allclose(ours.weight, plain.weight, atol=1e-5)


def test_the_loop_keeps_the_best_epoch():
    net, seen, losses = torch.nn.Linear(5, 1), [], iter([3.0, 1.0, 2.0])

    def validate():
        seen.append(net.weight.clone())
        return next(losses)

    loop.run(
        net,
        80,
        lambda at: net(torch.from_numpy(X[at])).mean(),
        validate,
        loop.Schedule(epochs=3, keep_best=True),
        0,
    )
    assert torch.equal(net.weight, seen[1]) and not torch.equal(seen[1], seen[2])


def test_ridge_and_forest_equal_scikit_learns():
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.linear_model import Ridge

    weights = np.linspace(0.5, 2, 80)
    true, (coefficients, intercept) = Ridge(3).fit(X, Y, weights), ridge.fit(X, Y, weights, 3)
    assert np.allclose(X @ coefficients + intercept, true.predict(X), atol=1e-5)
    forest = Forest(make_settings("forest", "semrel-paper", {}), DATA.task, Resources())
    forest.fit(DATA)
    assert np.allclose(
        forest.decision_function(DATA), RandomForestRegressor(random_state=0).fit(X, Y).predict(X)
    )


def test_boosted_trees_as_arrays_predict_as_their_libraries_do():
    import xgboost
    from sklearn.ensemble import HistGradientBoostingRegressor

    ours = boosting.Boosting(None, DATA.task, Resources())
    ours.fit(DATA)
    recipe = boosting._RECIPE | {"min_samples_leaf": 5, "max_bins": 63, "random_state": 0}
    theirs = HistGradientBoostingRegressor(**recipe).fit(X, Y)
    assert np.allclose(ours.decision_function(DATA), theirs.predict(X), atol=1e-6)
    for labels in (Y + 3, np.c_[Y, X[:, 0]]):
        booster = xgboost.train({"max_depth": 3}, xgboost.DMatrix(X, labels), 20)
        found = trees.boosted(booster_arrays(bytes(booster.save_raw("ubj"))), DATA.features)
        assert np.allclose(found.squeeze(), booster.inplace_predict(X), atol=1e-5)


def test_only_training_xgboost_needs_xgboost(corpus, monkeypatch):
    given = {"shards": corpus / "shards", "settings": {"holdout": 0}}
    trainers.train("xgboost", corpus / "test.csv", out="run", **given)
    monkeypatch.setitem(sys.modules, "xgboost", None)
    assert np.ptp(Scorer.load("run").score(PAIRS)) > 1
    Scorer.load(ROOT / "tests/frozen/runs/xgboost")
    assert "boosting" in [
        x["trainer"] for x in trainers.train("auto", corpus / "test.csv", **given)["tried"]
    ]
    with pytest.raises(embedcache.EmbedcacheError, match="needs the 'xgboost' extra"):
        trainers.train("xgboost", corpus / "test.csv", **given)


def test_the_learned_feature_finds_the_dimensions_that_count_and_never_sees_its_own_label():
    vectors = RNG.normal(size=(1600, 60)).astype(np.float32)
    texts = [(f"a{n}", f"b{n}") for n in range(800)]
    for labels, low, high in (
        ((vectors[::2, :3] * vectors[1::2, :3]).sum(axis=1), 0.7, 1),
        (RNG.normal(size=800), -0.15, 0.1),
    ):
        learned = Features(["learned"], ["space"], {}).fit(dataset(texts, labels, vectors), 0)
        assert low < (spearman(learned.x[:, 0], labels) or 0) < high


def test_overlap_is_dice_over_case_sensitive_tokens():
    texts = [("a b c", "a b d"), ("A b", "a b"), ("a.", "a"), ("a a b", "b a")] * 2
    dice = [2 / 3, 1 / 2, 0, 1] * 2
    trainers.train("overlap", Pairs.of(texts, dice), out="run")
    assert Scorer.load("run").score(texts) == pytest.approx(dice, abs=0.011)


def test_conjugate_gradients_solve_what_a_factorisation_does():
    sums = ridge.Sums.of(X, Y[:, None], np.ones(80))
    for penalty in (0, 240):
        found = sums.solve(penalty, ridge.conjugate_gradients)[0]
        assert np.allclose(found, sums.solve(penalty)[0], atol=1e-6)


@pytest.fixture(scope="module")
def comedi(tmp_path_factory, bert):
    root = tmp_path_factory.mktemp("comedi")
    for subtask in (1, 2):
        for number, split in enumerate(("train", "dev", "test")):
            for seed, language in enumerate(("english", "german"), 2 * number):
                write_comedi(
                    root / f"{subtask}/{split}/{language}",
                    seed,
                    subtask=subtask,
                    labels=split != "test",
                )
    cli(
        "build",
        root,
        "--model",
        bert,
        "--pool",
        "span",
        "--pool",
        "mean",
        "--shards",
        root / "shards",
    )
    return root


def test_ordinal_fits_groups_together_apart_or_in_between():
    rows = related_pairs(240, seed=3)
    labels = [row[3] if n < 120 else 5.2 - row[3] for n, row in enumerate(rows)]
    pairs, gaps = Pairs.of([row[1:3] for row in rows], labels, "a" * 120 + "b" * 120), {}
    for mode in ("joint", "blend", "separate"):
        settings = {"groups": mode, "features": "overlap", "group_penalty": 1}
        trainers.train("ordinal", pairs, out=mode, settings=settings)
        first, second = (Scorer.load(mode).score(PAIRS, group) for group in "ab")
        gaps[mode] = np.abs(first - second).mean()
    assert gaps["joint"] == 0 and 0.3 < gaps["blend"] < gaps["separate"] - 0.3


@pytest.mark.parametrize("trainer", ["ordinal", "auto"])
@pytest.mark.parametrize(("subtask", "metric"), [(1, "alpha"), (2, "spearman")])
def test_comedi_from_votes_to_a_submission(comedi, trainer, subtask, metric):
    import zipfile

    data = comedi / str(subtask)
    report = cli(
        "train",
        trainer,
        "--train",
        data / "train",
        "--dev",
        data / "dev",
        "--shards",
        comedi / "shards",
        "--out",
        "run",
        "--json",
    ).json
    assert report["dev"][metric] > 0.45 and len(report["spaces"]) == 2
    for split in ("dev", "test"):
        cli("predict", "run", data / split, "--format", "comedi", "--out", f"{split}.zip")
    scored = cli("evaluate", "dev.zip", data / "dev", "--json").json
    assert scored[metric] == pytest.approx(report["dev"][metric]) and list(scored["groups"]) == [
        "english",
        "german",
    ]
    zipfile.ZipFile("test.zip").extractall()
    rows = read_csv("german.tsv", delimiter="\t")
    assert (len(rows), list(rows[0])) == (168, ["identifier1", "identifier2", "prediction"])
    assert ({row["prediction"] for row in rows} <= set("1234")) == (subtask == 1)


def test_ordinal_writes_the_distribution_behind_its_prediction(comedi, run):
    cli(
        "train",
        "ordinal",
        "--train",
        comedi / "2/train",
        "--target",
        "mean",
        "--shards",
        comedi / "shards",
        "--out",
        "run",
    )
    cli("predict", "run", comedi / "2/dev", "--distribution", "--out", "out.csv")
    table = np.array(
        [
            [row[f"p_{step}"] for step in "1234"] + [row["prediction"]]
            for row in read_csv("out.csv")
        ],
        float,
    )
    assert np.allclose(table[:, :4].sum(axis=1), 1)
    assert np.allclose(table[:, :4] @ [1, 2, 3, 4], table[:, 4], atol=0.06)
    refused = cli("predict", run, comedi / "2/dev", "--distribution", "--out", "no.csv", code=2)
    assert "linear gives no distribution" in refused.err


def test_auto_shows_what_it_tried_and_keeps_to_its_budget(corpus):
    common = [
        "train",
        "auto",
        "--train",
        corpus / "train.csv",
        "--shards",
        corpus / "shards",
        "--json",
        "--set=holdout=0",
    ]
    tried = cli(*common).json["tried"]
    assert len(tried) > 4 and sum(each["weight"] for each in tried) == pytest.approx(1)
    spent = cli(*common, "--set", "budget=0").json
    record = Run.read(Path(spent["run"]))
    assert len(spent["tried"]) == 1 and record.untried == len(tried) - 1
    assert replace(record, untried=2).signature != record.signature


def test_auto_learns_scores_from_rows_on_the_same_subject():
    """Each subject has a level of its own, which no likeness of the two texts gives away."""
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghijklmnop"), 6)) for _ in range(840)]
    levels, subjects = rng.normal(size=40), rng.integers(40, size=400)
    texts = [(f"{words[s]} {words[40 + n]}", words[440 + n]) for n, s in enumerate(subjects)]
    pairs = Pairs.of(texts, levels[subjects].tolist())
    spaces = embedcache.build([text for pair in texts for text in pair], "shards", hasher()).spaces
    given = {"test": pairs.take(np.arange(300, 400)), "space": spaces, "shards": "shards"}
    report = trainers.train("auto", pairs.take(np.arange(300)), out="run", **given)
    assert report["test"]["spearman"] > 0.8
    assert max(report["tried"], key=lambda row: row["weight"])["set"]["wide_gamma"] == 0.3
    assert trainers.train("linear", pairs.take(np.arange(300)), **given)["test"]["spearman"] < 0.3


def test_auto_leaves_out_the_features_that_do_not_suit_its_rows():
    def features(pair, count, **changes):
        pairs = Pairs.of([pair] * count, np.linspace(0, 1, count).tolist())
        return {*make_settings("auto", None, changes, pairs).features}

    sentences, uses = ("a b", "a c"), (Span("a b", 0, 1), Span("a c", 0, 1))
    assert features(sentences, 9) - features(sentences, 16_001) == {"vector", "characters", "sides"}
    assert {"spelling", "vector"} < features(sentences, 9) - features(uses, 9)
    assert "projected" in features(uses, 9)
    assert features(uses, 9, features="vector") == {"vector"}


@pytest.mark.hub
def test_auto_picks_its_own_encoders_for_an_empty_cache():
    report = trainers.train(
        "auto", trainers.read_pairs(ROOT / "examples/test.csv"), encode_missing=True
    )
    assert {space.origin.name for space in embedcache.spaces()} == {
        "all-mpnet-base-v2",
        "all-MiniLM-L6-v2",
    }
    assert report["dev"]["spearman"] > 0.7


def test_trigram_overlap_is_dice_over_each_pairs_own_trigrams():
    texts = [text for pair in PAIRS * 2 for text in pair] + ["", "", "河😀 b", "河😀"]
    tokens, sides = list(map(lexical._tokens, texts)), np.arange(len(texts)).reshape(-1, 2)
    lines = [f" {' '.join(words)} " for words in tokens]
    grams = [{line[at : at + 3] for at in range(len(line) - 2)} for line in lines]
    true = [lexical.dice(grams[a], grams[b]) for a, b in sides]
    assert lexical.overlaps(["overlap"], texts, sides, len)[0][:, 2] == pytest.approx(true)


def test_auto_stacks_tf_idf_on_many_texts_and_stores_it(monkeypatch):
    monkeypatch.setattr("trainers.models.auto.EXACT_ROWS", 50)
    rows, test = labelled.texts(90, 1, "multilabel"), labelled.texts(40, 2, "multilabel")
    given = {"model": hasher(), "encode_missing": True, "settings": {"holdout": 0}}
    monkeypatch.setattr(
        "trainers.selection.stack.search", lambda trials, *rest: search(trials[:2], *rest)
    )
    report = trainers.train("auto", rows, test=test, **given)
    assert report["tried"][1]["trainer"] == "tf-idf" and report["tried"][1]["weight"] > 0.8
    again = trainers.evaluate(report["run"], test, model=hasher())
    assert again["micro_f1"] == report["test"]["micro_f1"] > 0.9
