"""`siamese`, alone and in `auto`'s stack."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import labelled
import numpy as np
import pytest
import torch
import toy_models
from helpers import related_pairs

import embedcache
import trainers
from embedcache import Cache, InputError, Span, UsageError
from embedcache.encoders.transformer import int8, linear
from embedcache.encoders.transformer.tunable import Tunable
from trainers import Pairs, Scorer
from trainers.evaluation.metrics import spearman
from trainers.models.neural import checkpoints
from trainers.models.neural.heads import Head
from trainers.models.neural.losses import LOSSES
from trainers.models.neural.tower import Tower

PAIRS = [row[1:3] for row in related_pairs(60, seed=2)]


@pytest.mark.parametrize("kind", [*toy_models.FAMILIES, "albert"])
@pytest.mark.parametrize("freeze", [0, -2])
def test_states_and_gradients_are_the_models_own(kind, freeze):
    model = Tunable(toy_models.save_encoder("model", kind), 32, None, "cpu")
    assert model.packed == (kind != "albert")
    if freeze and not model.packed:
        with pytest.raises(UsageError, match="cannot be frozen in part"):
            model.freeze(freeze)
        return
    if freeze:
        model.freeze(freeze)
    windows = model.windows([*PAIRS[0], *PAIRS[1], "", "ban " * 50])
    windows[0] = windows[0]._replace(start=1, end=3)
    trained = [weight for weight in model.transformer.parameters() if weight.requires_grad]

    def with_gradients(states):
        states = torch.cat(states)
        found = torch.autograd.grad(states.sin().sum(), trained, materialize_grads=True)
        return states, torch.cat([each.flatten() for each in found])

    alone = [model.transformer(torch.tensor([ids]))[0][0, a:b] for ids, a, b in windows]
    ours = Tower(model, ("fp32", "fp32")).states(windows)
    for found, true in zip(with_gradients(ours), with_gradients(alone), strict=True):
        assert (found - true).abs().max() < 1e-4 * true.abs().max()


def test_alignment_is_each_tokens_best_match_weighted_by_its_length():
    first, second = torch.tensor([[3.0, 0], [0, 1]]), torch.tensor([[2.0, 0]])
    aligned, cosine = (3 / 4 + 1) / 2, 3 / 10**0.5
    scores = Head(2, 0.25)([first, second, second, first, -torch.ones(5, 2), torch.ones(1, 2)])
    assert scores.tolist() == pytest.approx([0.25 * aligned + 0.75 * cosine] * 2 + [-1])


@pytest.mark.parametrize("loss", LOSSES)
def test_fine_tuning_with_alignment_learns_and_is_saved_whole(loss, corpus, bert):
    settings = {"alignment": 0.5, "loss": loss, "learning_rate": 1e-3, "dropout": 0}
    data = corpus / "train.csv", None, corpus / "test.csv"
    report = trainers.train("siamese", *data, out="run", model=bert, settings=settings)
    curve, test = json.loads(Path("run/run.json").read_text())["curves"]["train"], report["test"]
    errors = Scorer.load("run").score(PAIRS) - trainers.read_pairs(data[2]).labels
    assert curve[1] < curve[0] and test["spearman"] > 0.8
    assert np.square(errors).mean() == pytest.approx(test["mse"], rel=1e-4)


def test_fine_tuning_resumes_and_gives_a_model_for_build(corpus, bert, monkeypatch):
    def train(out):
        settings = {"epochs": 3, "freeze": 1, "learning_rate": 1e-3, "loss": "rank"}
        return trainers.train(
            "siamese", corpus / "train.csv", out=out, model=bert, settings=settings
        )

    real, stored = checkpoints.store, []

    def store_then_stop(*arguments):
        real(*arguments)
        stored.append(arguments[2]["step"])
        if len(stored) == 1:
            raise KeyboardInterrupt

    train("whole")
    monkeypatch.setattr(checkpoints, "store", store_then_stop)
    with pytest.raises(KeyboardInterrupt):
        train("resumed")
    assert not Path("resumed").exists()
    train("resumed")
    assert stored == [7, 14, 21] and not list(Path().glob(".*checkpoint"))
    scores = Scorer.load("resumed").score(PAIRS)
    assert np.array_equal(scores, Scorer.load("whole").score(PAIRS))

    u, v = (
        Cache("shards", "resumed", normalize=True).encode(side) for side in zip(*PAIRS, strict=True)
    )
    assert spearman((u * v).sum(axis=1), scores) > 0.9999
    for layer, same in ((1, True), (2, False)):
        before, after = (
            Cache("shards", model, layer=layer).encode("ban") for model in (bert, "resumed")
        )
        assert np.allclose(before, after, atol=1e-6) == same
