"""`siamese`."""

import json
import logging
import shutil
from collections import Counter
from pathlib import Path

import labelled
import numpy as np
import pytest
import torch
import toy_models
from helpers import WORDS, related_pairs, write_csv
from labelled import uses

import embedcache
import trainers
from embedcache import Cache, InputError, Span, UsageError
from embedcache.encoders.transformer import cpu, int8
from embedcache.encoders.transformer.tunable import Tokens, Tunable
from trainers import Pairs, Scorer
from trainers.metrics import spearman
from trainers.models.neural import loop
from trainers.models.neural.examples import linked_rows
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


def test_fine_tuning_resumes_and_gives_a_model_for_build(corpus, bert, monkeypatch, caplog):
    def train(out):
        settings = {"epochs": 3, "freeze": 1, "learning_rate": 1e-3, "loss": "rank", "holdout": 0}
        return trainers.train(
            "siamese", corpus / "train.csv", out=out, model=bert, settings=settings
        )

    real, steps = loop._AdamW.step, []

    def step_or_stop(*arguments):
        steps.append(1)
        if len(steps) == 10:
            raise KeyboardInterrupt
        return real(*arguments)

    train("whole")
    monkeypatch.setattr(loop._AdamW, "step", step_or_stop)
    with pytest.raises(KeyboardInterrupt):
        train("resumed")
    [checkpoint] = Path().glob("resumed*")
    assert f"resumes from {checkpoint.resolve()}" in caplog.text
    train("resumed")
    assert len(steps) == 3 * 8 + 1 and not checkpoint.exists()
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


QUICK = {"learning_rate": 5e-3, "dropout": 0, "epochs": 6, "freeze": 1}


def tune(bert, data, out="run", test=None, **settings):
    settings = QUICK | ({"holdout": 0} if test else {}) | settings
    return trainers.train("siamese", data, test=test, out=out, model=bert, settings=settings)


@pytest.fixture(scope="module")
def taught(bert, tmp_path_factory):
    return tune(bert, uses(200, 1), tmp_path_factory.mktemp("taught"), uses(60, 2), depth=2)


def test_it_learns_from_target_words_unless_told_to_ignore_them(taught, bert):
    ignoring = tune(bert, uses(200, 1), test=uses(60, 2), pool="mean")
    assert taught["test"]["pearson"] > 0.9 > 0.4 > ignoring["test"]["pearson"]


def test_build_gives_the_span_vectors_that_were_taught(taught):
    long = Span("ban " * 40 + "kol " + "ban " * 40, 160, 163)
    pairs = [row.texts for row in uses(30, 3).rows] + [(long, Span("kol ban", 0, 3))]
    cache = Cache("shards", taught["run"], pool="span", normalize=True)
    u, v = map(cache.encode, zip(*pairs, strict=True))
    scorer = Scorer.load(taught["run"])
    model = scorer.opened.pipeline.model
    raw = model.decision_function(scorer.opened.dataset(Pairs.of(pairs)))
    assert np.allclose(np.polyval(model.arrays["line"], (u * v).sum(axis=1)), raw, atol=1e-4)
    assert cache.space.spec.layer == 2


def test_a_run_taught_on_target_words_refuses_texts_without_one(taught):
    with pytest.raises(InputError, match="pair 0: a text has no target word"):
        Scorer.load(taught["run"]).score([("ban", "kol")])


def test_rows_that_tuned_an_encoder_count_as_seen_wherever_its_vectors_go(taught):
    old, new = uses(200, 1).take(slice(30)), uses(40, 3)
    shutil.copytree(taught["run"], "tuned")
    trainers.train("siamese", uses(20, 5), model="tuned", out="again", settings={"epochs": 1})
    for model in ("tuned", "again"):  # The second inherits them.
        texts = [text for row in (old + new).rows for text in row.texts]
        embedcache.build(texts, model + "-shards", model, pool="span")
        shutil.rmtree(model)
        embedcache.merge(model + "-shards", shards := model + "-laptop")
        assert "dev" not in trainers.train("linear", old, shards=shards)
        assert trainers.train("linear", old + new, shards=shards)["dev"]["n"] == 40
        test = trainers.train(
            "linear", new.take(slice(20)), test=old + new.take(slice(20, 40)), shards=shards
        )["test"]
        assert (test["n"], test["seen"]) == (20, 30)
        with pytest.raises(InputError, match="all 30 rows of the test set had a part"):
            trainers.train("linear", new, test=old, shards=shards)


def test_the_encoders_flags_are_obeyed_or_refused(bert, corpus):
    flags = {"max_tokens": 16, "precision": "fp32", "pool": "mean"}
    trainers.train("siamese", uses(12, 1), model=bert, out="run", settings={"epochs": 1}, **flags)
    assert json.loads(Path("run/run.json").read_text())["settings"].items() >= flags.items()
    for trainer, model in (("siamese", bert), ("overlap", None), ("lstm", corpus / "words")):
        with pytest.raises(UsageError, match="cannot obey --layer"):
            trainers.train(trainer, uses(12, 1), model=model, layer=1)
    with pytest.raises(UsageError, match=r"no keyword 'tset'; did you mean .*'test'"):
        trainers.train("linear", uses(12, 1), tset=uses(12, 2))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_data_set_on_another_scale_teaches_it_and_stays_out_of_the_scores(loss, bert, caplog):
    few, many, test = uses(12, 1, (1, 4)), uses(300, 5, (-100, 100)), uses(60, 2, (1, 4))
    report = tune(bert, [few, many], test=test, loss=loss, holdout=0.25)
    assert (report["pairs"], report["dev"]["n"]) == (12, 3) and "scales differ" not in caplog.text
    assert report["test"]["pearson"] > 0.9 and report["test"]["mse"] < 1
    assert (
        report["signature"] != tune(bert, few, "alone", test, loss=loss, holdout=0.25)["signature"]
    )


def test_sets_on_one_scale_are_joined_and_twins_on_another_are_dropped(bert, caplog):
    report = tune(bert, [uses(30, 1), uses(40, 1, (10, 20)), uses(30, 3)], epochs=1)
    assert report["pairs"] == 60 and "30 rows on another scale are also in the main" in caplog.text
    assert json.loads(Path("run/run.json").read_text())["data"]["auxiliary"]["pairs"] == 10


def test_a_run_names_each_file_by_what_it_served_for(bert):
    rows = related_pairs(60, seed=4)
    wide = [(*row[:3], 100 * row[3]) for row in rows[30:]]
    files = write_csv("main.csv", rows[:30]), write_csv("wide.csv", wide)
    trainers.train("siamese", files, out="run", model=bert, settings={"epochs": 1})
    trainers.report("run", "page.html")
    page = Path("page.html").read_text("utf-8")
    assert "30 rows of main.csv<" in page and "30 rows of wide.csv<" in page


def test_frozen_layers_see_each_text_once_across_folds_and_spilling_changes_nothing(
    bert, monkeypatch, caplog
):
    real, seen = Tunable.lower, []

    def lower(self, windows, precision):
        seen.extend(windows)
        return real(self, windows, precision)

    def train(out, memory):
        settings = QUICK | {"memory": memory, "holdout": 0}
        trainers.train("siamese", uses(60, 1), cv=3, out=out, model=bert, settings=settings)
        return Scorer.load(out).score(uses(20, 2))

    in_memory = train("memory", 1)
    monkeypatch.setattr(Tunable, "lower", lower)
    with caplog.at_level(logging.INFO):
        assert np.array_equal(train("disk", 2e-5), in_memory)
    assert caplog.text.count("outgrow") == 1
    # Once for training, and once where its fold is scored.
    assert max(Counter(seen).values()) == 2


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_lower_precisions_learn_as_fp32_does(precision, bert, monkeypatch):
    """Where the CPU lacks bf16, torch emulates it."""
    if precision == "int8" and not int8.is_available():
        pytest.skip("no int8 kernels for this CPU")
    monkeypatch.setattr(
        Tunable, "precisions", lambda _, asked: (asked, "fp32" if asked == "fp32" else "bf16")
    )
    monkeypatch.setattr(cpu, "has_onednn", lambda: False)  # Its bf16 kernels need AVX-512.
    for each in ("fp32", precision):
        tune(bert, uses(100, 1), each, precision=each)
    exact, rough = (Scorer.load(run).score(uses(40, 2)) for run in ("fp32", precision))
    assert 0 < np.abs(exact - rough).max() < 0.1


def test_a_cross_encoder_learns_and_ignores_a_pairs_order_unless_directed(bert):
    rows = labelled.texts(400, 1)
    pairs = [(a["text"], b["text"]) for a, b in zip(rows, rows[::-1][1:], strict=False)]
    labels = [1.0 * sum(text.count(word) for text in pair for word in WORDS[:3]) for pair in pairs]
    data = Pairs.of(pairs, labels)
    assert tune(bert, data, cross=True)["dev"]["pearson"] > 0.8
    tune(bert, data.take(slice(40)), "directed", cross=True, directed=True)
    for run, symmetric in (("run", True), ("directed", False)):
        scorer = Scorer.load(run)
        there, back = scorer.score(PAIRS), scorer.score([pair[::-1] for pair in PAIRS])
        assert np.allclose(there, back, atol=1e-5) == symmetric


def test_classes_of_pairs_can_depend_on_their_order(bert):
    report = tune(bert, labelled.entailments(200, 1), test=labelled.entailments(60, 2))
    assert report["test"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"cross": True}, "ignore the target words with --set pool=mean"),
        ({"depth": 4}, "has 3 layers; set depth to at most that"),
        ({"depth": 2, "freeze": 2}, "has 2 layers; freeze fewer than 2"),
    ],
)
def test_settings_that_do_not_fit_say_so(settings, message, bert):
    with pytest.raises(UsageError, match=message):
        tune(bert, uses(20, 1), **settings)


def test_a_focus_hides_far_tokens_from_the_trained_layers_alone(bert):
    model = Tunable(bert, 32, None, "cpu")
    model.freeze(1)
    (whole,) = model.windows([" ".join(PAIRS[0] + PAIRS[1])])
    window, kept = whole._replace(start=6, end=7), [0, 4, 5, 6, 7, 8]
    with torch.no_grad():
        states = model.transformer(torch.tensor([whole.ids]), output_hidden_states=True)
        true = model.transformer.encoder.layer[1:]
        hidden = states.hidden_states[1][:, kept]
        for layer in true:
            hidden = layer(hidden)
        narrow, wide = (Tower(model, ("fp32",) * 2, focus=n).states([window])[0] for n in (2, 99))
    assert torch.allclose(narrow, hidden[0, 3:4], atol=1e-4)
    assert torch.allclose(wide, states.last_hidden_state[0, 6:7], atol=1e-4)
    assert not torch.allclose(narrow, wide, atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_linked_sets_cover_each_text_with_few_texts_for_their_pairs(seed):
    random = np.random.default_rng(seed)
    texts = [Tokens((number,), 0, 1) for number in range(40)]
    dense = [(a, b) for n, a in enumerate(texts[:30]) for b in texts[:n]]
    pairs = [*dense, *zip(texts[30:38:2], texts[31:38:2], strict=True), (texts[39], texts[39])]
    sets = linked_rows(pairs, 4, random)
    members = [{text for row in rows for text in pairs[row]} for rows in sets]
    assert set().union(*members) == {text for pair in pairs for text in pair}
    assert all(0 < len(each) <= 4 for each in members)
    rows = np.concatenate(sets)
    assert len(set(rows)) == len(rows) and len(rows) >= 45 and sum(map(len, members)) < 55


def test_it_learns_from_linked_sets_with_a_focus_and_is_saved_whole(bert):
    report = tune(bert, uses(200, 1), test=uses(60, 2), linked=4, focus=1, epochs=12, loss="rank")
    scores = Scorer.load("run").score(uses(60, 2))
    assert report["test"]["spearman"] == pytest.approx(spearman(scores, uses(60, 2).labels))
    assert report["test"]["spearman"] > 0.7


def test_auxiliary_sets_that_come_first_are_learned_once_for_all_folds(bert, monkeypatch):
    counts, run = [], loop.run
    monkeypatch.setattr(loop, "run", lambda net, n, *rest: counts.append(n) or run(net, n, *rest))
    few = uses(20, 3, (1, 4))
    report = tune(bert, [few, uses(200, 1)], auxiliary="first", holdout=0.5)
    assert counts == [200, 20, 10] and report["dev"]["pearson"] > 0.8
    assert spearman(Scorer.load("run").score(uses(60, 2)), uses(60, 2).labels) > 0.8


@pytest.mark.parametrize("settings", [{"focus": 2}, {"linked": 1}, {"linked": 4, "cross": True}])
def test_a_focus_and_linked_sets_are_refused_where_they_mean_nothing(settings, bert):
    with pytest.raises(UsageError, match=f"{next(iter(settings))} .*drop it"):
        tune(bert, Pairs.of(PAIRS, np.arange(60.0)), **settings)
