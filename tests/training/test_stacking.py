"""Fine-tuned models in `auto`'s stack, and its budget's choice of them."""

import json
import logging
import pickle
import re
import shutil
from dataclasses import replace
from pathlib import Path

import labelled
import numpy as np
import pytest
import toy_models
from helpers import related_pairs
from labelled import uses

import embedcache
import trainers
from embedcache import InputError
from trainers import Pairs, Scorer, pacing
from trainers.api import budgeting, vectors
from trainers.dataset import Dataset
from trainers.metrics import spearman
from trainers.models.neural import costs
from trainers.models.neural.siamese import Siamese
from trainers.tasks import task_of


def stack(bert, data, out="run", members="epochs=3 learning_rate=3e-3 freeze=1", **settings):
    settings = {"fine_tune": f"{bert} {members}", "folds": 3, "budget": 0} | settings
    return trainers.train(
        "auto", data, out=out, model=labelled.BAG, encode_missing=True, settings=settings
    )


@pytest.mark.parametrize("task", ["score", "class"])
def test_auto_stacks_a_fine_tuned_model_that_sees_what_the_frozen_vectors_do_not(task, bert):
    report = stack(
        bert, trainers.read_pairs(uses(240, 1), task=task), features="cosine", fine_tune_folds=4
    )
    rest, tuned = report["tried"][-2:]
    assert tuned["trainer"] == "siamese" and len(list(Path("run").glob("fine-tuned-*"))) == 1
    if task == "score":  # The other models read its score, which is all that they have to go by.
        assert rest["trainer"] == "all of the above" and rest["spearman"] > 0.8
    else:
        assert rest["trainer"] == "frozen" and tuned["weight"] > 0.8
    assert report["dev"]["n"] == 48 and not list(Path().glob("*checkpoint*"))
    scorer = pickle.loads(pickle.dumps(Scorer.load("run", model=labelled.BAG)))
    assert np.corrcoef(scorer.score(uses(60, 2)), uses(60, 2).labels)[0, 1] > 0.9


@pytest.mark.parametrize("folds", [1, 2])
def test_auto_gives_no_credit_to_a_model_that_only_memorises(folds, bert):
    noise = np.random.default_rng(0).random(150)
    data = Pairs.of([row[1:3] for row in related_pairs(150, 1)], noise)
    members = "epochs=30 learning_rate=5e-3 freeze=0"
    report = stack(bert, data, members=members, fine_tune_folds=folds)
    assert report["tried"][-1]["spearman"] < 0.3 and report["dev"]["spearman"] < 0.35
    settings = {"learning_rate": 5e-3, "dropout": 0, "epochs": 30, "holdout": 0, "loss": "pearson"}
    trainers.train("siamese", data, out="whole", model=bert, settings=settings)
    assert spearman(Scorer.load("whole").score(data), noise) > 0.7


def test_the_shipped_model_has_the_mean_of_the_folds_weights_on_their_scale(bert, monkeypatch):
    folds, fit = [], Siamese.fit

    def keep(model, train):
        fit(model, train)
        folds.append((model.learned(), model.decision_function(train)))

    monkeypatch.setattr(Siamese, "fit", keep)
    stack(bert, uses(240, 1), features="cosine", fine_tune_folds=3, holdout=0)
    pipeline = Scorer.load("run", model=labelled.BAG).opened.pipeline
    (model,) = pipeline.model.fine_tuned[0].models
    shipped = {f"0.{name}": x for name, x in model.encoder.transformer.state_dict().items()}
    name = next(name for name in folds[0][0] if name.endswith("query.weight"))
    each = np.array([learned[name].numpy() for learned, _ in folds])
    assert (
        np.allclose(shipped[name], each.mean(axis=0), atol=1e-6) and each.std(axis=0).max() > 1e-3
    )
    scores = model.decision_function(Dataset.of(uses(240, 1), pipeline.task))
    assert scores.std() == pytest.approx(np.mean([own.std() for _, own in folds]), rel=0.1)


def test_disagreement_is_read_from_a_model_of_the_mean_vote(bert):
    """Raters agree that two targets differ, and are mostly divided where they match."""
    random = np.random.default_rng(0)

    def rated(pairs):
        matches = [(2.0, 4.0), (2.0, 4.0), (2.0, 4.0), (4.0, 4.0)]
        votes = [matches[random.integers(4)] if label else (1.0, 1.0) for label in pairs.labels]
        rows = zip(pairs.rows, votes, strict=True)
        return Pairs([replace(x, ratings=v, label=v[1] - v[0]) for x, v in rows], "disagreement")

    stack(bert, rated(uses(240, 1)), features="cosine", fine_tune_folds=3, holdout=0)
    scorer, new = Scorer.load("run", model=labelled.BAG), rated(uses(60, 2))
    matched, scores = uses(60, 2).labels == 1, scorer.score(new)
    assert [scores[matched].mean(), scores[~matched].mean()] == pytest.approx([1.5, 0], abs=0.3)
    pipeline = scorer.opened.pipeline
    assert pipeline.model.fine_tuned[0].weight == 0
    (model,) = pipeline.model.fine_tuned[0].models
    means = model.decision_function(Dataset.of(new, pipeline.task))
    assert means[~matched].mean() == pytest.approx(1, abs=0.4)


def test_each_group_has_its_own_weights_as_far_as_its_rows_can_tell():
    random = np.random.default_rng(0)
    groups = np.repeat(["first", "second", "tiny"], [500, 500, 4])
    labels, noise = random.normal(size=(2, len(groups)))
    raws = [
        np.where(groups == "second", noise, labels),
        np.where(groups == "second", labels, noise),
    ]
    pairs = Pairs.of([(f"a{n}", "b") for n in range(len(groups))], labels, groups)
    task, weights = (
        replace(task_of(pairs), groups=("first", "second", "tiny")),
        np.ones(len(groups)),
    )
    shared, _ = task.stack(raws, pairs, weights)
    found = task.stack_by_group(raws, pairs, weights, shared)
    assert np.allclose(found[:, 0], [0.95, 0.05, 0.55, 0.5], atol=0.06)
    assert np.allclose(found.sum(axis=1), 1, atol=1e-3)


def test_a_run_keeps_each_groups_weights(bert):
    """The words' overlap gives one group's labels, and the target words the other's."""

    def both(count, seed):
        targets, overlap = uses(count, seed), related_pairs(count, seed)
        texts = [[embedcache.Span(x, 0, len(x)) for x in row[1:3]] for row in overlap]
        labels = [*targets.labels, *(row[3] for row in overlap)]
        groups = ["targets"] * count + ["overlap"] * count
        return Pairs.of([*(row.texts for row in targets.rows), *texts], labels, groups)

    settings = {"fine_tune": f"{bert} epochs=3 learning_rate=3e-3 freeze=1", "folds": 2}
    report = trainers.train(
        *("auto", both(400, 1), both(60, 2)),
        out="run",
        settings=settings | {"features": "overlap", "budget": 0},
    )
    scorer = Scorer.load("run")
    overlap, targets, _ = scorer.opened.pipeline.model.fine_tuned[0].by_group
    assert targets > overlap + 0.3
    again = trainers.evaluate(scorer.score(both(60, 2)), both(60, 2))
    assert again["mse"] == pytest.approx(report["dev"]["mse"], rel=1e-4)


@pytest.fixture
def budgeted(bert, monkeypatch, caplog):
    """Train on few rows, with a tiny transformer as the encoder, and return the run's settings."""
    monkeypatch.setattr(budgeting, "MIN_ROWS", 100)
    caplog.set_level(logging.INFO)

    def train(data, model=bert, flags=(), **settings):
        settings = {"holdout": 0, "folds": 2, "features": "cosine"} | settings
        given = {"model": model, "encode_missing": True, "overwrite": True} | dict(flags)
        trainers.train("auto", data, out="run", settings=settings, **given)
        return json.loads(Path("run/run.json").read_text("utf-8"))["settings"]

    return train


def sentences(count=120):
    rows = related_pairs(count, 1)
    return Pairs.of([row[1:3] for row in rows], [row[3] for row in rows])


def test_the_default_budget_offers_fine_tuning_and_that_offer_buys_it(budgeted, bert, caplog):
    assert budgeted(sentences())["fine_tune"] == ["auto"] and not list(Path("run").glob("fine*"))
    (offered,) = re.findall(r"--set budget=(\d+)", caplog.text)
    settings = budgeted(sentences(), budget=offered)
    plain, crossed = settings["fine_tune"]
    assert plain.startswith(str(bert)) and "cross" not in plain and "cross=True" in crossed
    assert settings["fine_tune_folds"] == 5
    scores = Scorer.load("run").score(sentences())
    budgeted(sentences(), fine_tune=settings["fine_tune"], fine_tune_folds=5)
    assert np.allclose(Scorer.load("run").score(sentences()), scores, atol=1e-5)


@pytest.mark.parametrize(
    ("budget", "focus", "folds"),
    [(1000, None, 0), (2000, "4", 2), (2700, "4", 3), (3500, "10", 2), (5000, None, 2)],
)
def test_the_budget_decides_the_form_and_the_folds(
    budget, focus, folds, budgeted, monkeypatch, caplog
):
    def measure(model, train):
        return costs.Cost(0, 0, {4: 1000, 10: 2200, None: 3000}[model.settings.focus])

    monkeypatch.setattr(costs, "measure", measure)
    deep = toy_models.save_encoder("deep", "bert", layers=8)
    settings = budgeted([uses(40, 1, (1, 4)), uses(80, 2)], deep, {"pool": "span"}, budget=budget)
    if folds:
        (entry,) = settings["fine_tune"]
        chosen = dict(each.split("=") for each in entry.split()[1:])
        assert (chosen.get("focus"), settings["fine_tune_folds"]) == (focus, folds)
    else:
        (offered,) = re.findall(r"--set budget=(\d+)", caplog.text)
        assert 1450 < int(offered) < 2000 and "other scales are not used" in caplog.text


def test_at_its_default_budget_auto_leaves_a_set_on_another_scale_out(budgeted, caplog):
    main = uses(40, 1, (1, 4))
    budgeted(main, flags={"pool": "span"}, budget=300)
    alone = Scorer.load("run").score(main)
    budgeted([main, uses(80, 2)], flags={"pool": "span"}, budget=300)
    assert "other scales are not used" in caplog.text and "would also fine-tune" in caplog.text
    assert np.allclose(Scorer.load("run").score(main), alone)
    assert "auxiliary" not in json.loads(Path("run/run.json").read_text("utf-8"))["data"]


def test_a_set_with_two_levels_of_the_main_scale_is_not_left_out(budgeted):
    sets = [uses(40, 1, (1, 10)), uses(80, 2, (9, 10))]
    with pytest.raises(InputError, match="If they share a scale"):
        trainers.train("auto", sets, shards="empty")  # Before any vector is missed.
    with pytest.raises(InputError, match="If they share a scale"):
        budgeted(sets, flags={"pool": "span"}, budget=300.001)


def test_nothing_is_fine_tuned_where_it_cannot_be_or_is_not_wanted(budgeted, caplog):
    albert = toy_models.save_encoder("albert", "albert")
    for data, given, said in (
        (sentences(50), {}, "that takes 100 rows"),
        (sentences(), {"model": labelled.BAG}, "none of the encoders is a transformer"),
        (sentences(), {"model": albert}, "albert is not fine-tuned"),
        (sentences(), {"fine_tune": "none"}, ""),
    ):
        caplog.clear()
        budgeted(data, budget=900, **given)
        assert said in caplog.text and "budget=" not in caplog.text
        assert not list(Path("run").glob("fine*"))


def test_the_higher_layers_are_left_out_only_if_the_budget_should_pay_for_fine_tuning(monkeypatch):
    def stop(choice, entries, model, layer, **flags):
        if "large" in model:
            raise InterruptedError(layer)
        return []

    def layers(budget):
        with pytest.raises(InterruptedError) as stopped:
            trainers.train("auto", rows, encode_missing=True, settings={"budget": budget})
        return stopped.value.args[0]

    monkeypatch.setattr(vectors.Choice, "build", stop)
    monkeypatch.setattr(budgeting, "MIN_ROWS", 100)
    rows = uses(100, 1)
    texts = {text for row in rows.rows for text in row.texts}
    monkeypatch.setattr(budgeting, "_SECONDS_A_TEXT", 2000 / len(texts))
    assert max(layers(300)) == max(layers(2000)) == 18 and max(layers(2400)) == 10


def test_a_precision_alone_keeps_the_default_encoders(bert, monkeypatch):
    monkeypatch.setattr(vectors, "default_encoders", lambda *_: [(bert, {"layer": [1, 2]})])
    given = {"precision": "bf16", "encode_missing": True, "settings": {"budget": 0}}
    assert len(trainers.train("auto", sentences(30), **given)["spaces"]) == 2
    assert {space.spec.precision for space in embedcache.spaces()} == {"bf16"}


def test_the_progress_counts_auxiliary_sets_once(bert, monkeypatch):
    starts, fit = [], Siamese.fit

    def noted(model, train):
        starts.append(pacing._job.get().step[0])
        fit(model, train)

    monkeypatch.setattr(Siamese, "fit", noted)
    settings = {"fine_tune": f"{bert} auxiliary=first", "fine_tune_folds": 2, "holdout": 0}
    data, settings["features"] = [uses(40, 1, (1, 4)), uses(160, 2)], "overlap"
    trainers.train("auto", data, settings=settings)
    assert starts == pytest.approx([0, 0.9 * (160 + 20) / (160 + 40)], abs=0.03)


def test_models_too_far_apart_are_not_averaged(bert, monkeypatch, caplog):
    """The second fold's states are the negative of what it learned, which changes no cosine."""
    fits, fit = [], Siamese.fit

    def mirrored(model, train):
        fit(model, train)
        if fits:
            norm = model.encoder.transformer.encoder.layer[-1].output.LayerNorm
            norm.weight.neg_(), norm.bias.neg_()
        fits.append(model)

    monkeypatch.setattr(Siamese, "fit", mirrored)
    caplog.set_level(logging.INFO)
    stack(bert, uses(400, 1), features="cosine", fine_tune_folds=2, holdout=0)
    assert "too far apart" in caplog.text
    scores = Scorer.load("run", model=labelled.BAG).score(uses(60, 2))
    assert np.corrcoef(scores, uses(60, 2).labels)[0, 1] > 0.9


def test_a_resumed_run_keeps_its_plan_unless_its_encoder_differs(budgeted, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(costs, "measure", lambda *_: costs.Cost(0, 0, 200))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Siamese, "fit", interrupt)
        budgeted(sentences(), budget=900)
    monkeypatch.setattr(costs, "measure", lambda *_: costs.Cost(0, 0, 400))
    assert budgeted(sentences(), budget=900)["fine_tune_folds"] == 3
    assert budgeted(sentences(), budget=900)["fine_tune_folds"] == 2
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Siamese, "fit", interrupt)
        budgeted(sentences(), budget=900)
    other = toy_models.save_encoder("other", "bert", layers=5)
    assert "other" in budgeted(sentences(), other, budget=900)["fine_tune"][0]


def test_a_cache_whose_model_is_gone_is_trained_on_as_it_is(budgeted, caplog):
    budgeted(sentences(), toy_models.save_encoder("gone"))
    shutil.rmtree("gone")
    assert budgeted(sentences(), None, {"encode_missing": False}, budget=900)["fine_tune"] == [
        "auto"
    ]
    assert "gone is not fine-tuned" in caplog.text


def test_an_estimator_fine_tunes_within_its_budget(budgeted, bert):
    pairs, settings = sentences(), {"budget": 900, "fine_tune_folds": 2, "features": "cosine"}
    estimator = trainers.Regressor("auto", model=bert, settings=settings)
    estimator.fit([row.texts for row in pairs.rows], pairs.labels)
    assert len(estimator.scorer_.opened.pipeline.model.fine_tuned) == 2


def test_an_interrupted_encoding_goes_on_with_all_the_default_encoders(bert, monkeypatch):
    other, build = toy_models.save_encoder("other", seed=1), vectors.Choice.build

    def interrupted(choice, entries, model, **flags):
        if len(entries := list(entries)) > 2:
            raise KeyboardInterrupt
        return build(choice, entries, model, **flags)

    monkeypatch.setattr(vectors, "default_encoders", lambda *_: [(bert, {}), (other, {})])
    monkeypatch.setattr(vectors, "_MANY_ROWS", 20)
    given = {"encode_missing": True, "settings": {"budget": 0}}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(vectors.Choice, "build", interrupted)
        trainers.train("auto", sentences(30), **given)
    assert (
        len(embedcache.spaces())
        == len(trainers.train("auto", sentences(30), **given)["spaces"])
        == 2
    )


def test_auto_and_a_list_of_models_do_not_mix(bert):
    with pytest.raises(embedcache.UsageError, match="auto, none or a list"):
        trainers.train("auto", sentences(), settings={"fine_tune": f"auto,{bert}"})
