"""The torch twins give what the runs give, for every trainer and task that has one."""

import labelled
import numpy as np
import pytest
import torch
import toy_models
from helpers import WORDS

import embedcache
import trainers
from embedcache.encoders.transformer.portable import PROBES, NotPortable, standalone_tokenizer
from trainers import Scorer
from trainers.export import checks, tokens
from trainers.export.graph import Graph
from trainers.models import TRAINERS, suits

KINDS = {"score": {"score"}, "class": {"class", "two classes"}, "multilabel": {"multilabel"}}
EXPORTED = ("cosine", "linear", "kernel", "mlp", "siamese", "ordinal", "auto")
OF_PAIRS = "cosine,standard,learned,topic,projected,diff,product,delta,vector,concat"
OF_TEXTS = "topic,vector,concat"
SHORT = {"mlp": {"epochs": 2}, "siamese": {"epochs": 1, "learning_rate": 1e-3}}


def trained(trainer, rows, model, flags=None, **settings):
    settings = {"holdout": 0} | SHORT.get(trainer, {}) | settings
    given = {"model": model, "encode_missing": True, "settings": settings} | (flags or {})
    return trainers.train(trainer, rows, **given)["run"]


def assert_twin_agrees(run):
    opened = Scorer.load(run, device="cpu").opened
    graph = Graph(opened)

    def in_torch(rows):
        inputs = map(torch.from_numpy, tokens.token_arrays(graph.tokenizer, rows))
        return [each.numpy() for each in graph(*inputs)]

    probes = checks.probe_rows(opened.run.paired)
    known = [(" ".join(WORDS[n : n + 4]), " ".join(WORDS[2 * n : n + 6])) for n in range(5)]
    rows = [*probes[:4], *probes[-4:], *(each[: 1 + opened.run.paired] for each in known)]
    reference = checks.Reference(opened, graph.members)
    assert checks.check_exact(in_torch, reference, rows) < 1e-4
    assert np.ptp(reference(rows)[0], axis=0).max() > 0.01, "a constant would prove nothing"
    return graph


@pytest.mark.parametrize(
    ("trainer", "task", "paired"),
    [
        (trainer, task, paired)
        for trainer in EXPORTED
        for task, kinds in KINDS.items()
        for paired in (False, True)
        if suits(trainer, kinds, paired)
    ],
)
def test_every_trainer_and_task(trainer, task, paired, bert):
    rows = (labelled.pairs if paired else labelled.texts)(48, 1, task)
    settings = {"features": OF_PAIRS if paired else OF_TEXTS, "directed": False}
    if trainer == "auto":  # With summaries, it may stack trees.
        settings["features"] = "diff,product" if paired else "vector"
        settings |= {"features": "cosine"} if paired and task == "score" else {}
    assert_twin_agrees(trained(trainer, rows, bert, **{} if trainer == "siamese" else settings))


@pytest.mark.parametrize(
    ("trainer", "task", "settings"),
    [
        ("kernel", "class", {"features": "cosine,diff", "exact_rows": 1, "directed": False}),
        ("kernel", "score", {"features": "diff", "wide_gamma": 1, "landmarks": 20}),
        ("mlp", "class", {"features": "diff", "residual": False, "directed": False}),
        ("siamese", "score", {"alignment": 0.5}),
        ("siamese", "score", {"freeze": 2, "precision": "int8"}),
        ("siamese", "class", {"cross": True, "max_tokens": 15, "epochs": 4}),
        ("siamese", "score", {"cross": True, "directed": True, "max_tokens": 16, "depth": 2}),
    ],
)
def test_settings_that_change_the_graph(trainer, task, settings, bert):
    rows = labelled.entailments(96, 1) if "cross" in settings else labelled.pairs(48, 1, task)
    rows = [x | {"label": n % 2 + 0.5} for n, x in enumerate(rows)] if "depth" in settings else rows
    assert_twin_agrees(trained(trainer, rows, bert, **settings))


def test_calibration_that_mixes_the_classes(bert):
    run = trained("linear", labelled.texts(400, 1), bert)
    assert "mixing" in Scorer.load(run).task.output
    assert_twin_agrees(run)


def test_the_disagreement_of_raters(bert):
    rows = [
        {"text_a": row["text_a"], "text_b": row["text_b"], "x": n % 6 // 2, "y": n % 6 // 3}
        for n, row in enumerate(labelled.pairs(60, 1))
    ]
    flags = {"raters": ["x", "y"], "target": "disagreement"}
    assert_twin_agrees(trained("ordinal", rows, bert, flags, features="cosine,topic"))


def test_a_stack_with_a_fine_tuned_member(bert):
    tuned = f"{bert} freeze=0 max_tokens=12 learning_rate=3e-3 epochs=4"
    settings = {"features": "vector", "fine_tune": [tuned], "fine_tune_folds": 2}
    graph = assert_twin_agrees(trained("auto", labelled.texts(90, 1), bert, **settings))
    assert len(graph.fine_tuned) == 1 and len(graph.encoders) == 1


NAMES = {name: " ".join(words) for name, words in labelled.TOPICS.items()}
STRAY = [{"text": f"{n} xyz {n * n}", "label": "none"} for n in range(6)]


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        (None, {"classes": NAMES}),
        (labelled.texts(30, 1), {"classes": NAMES | {"unseen": "sat sar"}}),
        (labelled.texts(30, 1), {"other": "none"}),
        (labelled.texts(30, 1) + STRAY, {"other": "none", "classes": NAMES}),
    ],
)
def test_class_names_and_none_of_these(rows, flags, bert):
    embedcache.build(["ban"], None, bert, layer=[1, 3])
    settings = {"features": "vector"} if rows else {}
    graph = assert_twin_agrees(trained("auto", rows, bert, flags, **settings))
    assert ("in_scope" in graph.output_names) == ("other" in flags)


def test_a_direction_that_was_tried_and_not_chosen(bert):
    run = trained("linear", labelled.pairs(60, 1), bert, features="cosine,diff")
    assert Scorer.load(run).opened.pipeline.chosen["directed"] is False
    assert_twin_agrees(run)


@pytest.mark.parametrize("family", toy_models.FAMILIES)
def test_several_layers_and_poolings_of_each_family(family, tmp_path):
    model, rows = toy_models.save_encoder(tmp_path / "model", family), labelled.texts(30, 1)
    texts = [row["text"] for row in rows]
    spaces = embedcache.build(texts, None, model, pool=["mean", "cls"], layer=[1, -1]).spaces
    assert_twin_agrees(trained("linear", rows, None, {"space": spaces}))


@pytest.mark.parametrize(
    ("stack", "flags"),
    [
        ({"pooling": "lasttoken"}, {"max_tokens": 8}),
        ({"pooling": "cls", "dense": True, "normalize": True}, {"dim": 12, "normalize": True}),
        ({"prompts": {"query": "ban kol: "}}, {"prompt_name": "query"}),
        ({}, {"precision": "int8", "store_dtype": "fp16"}),
    ],
)
def test_what_an_encoder_does_around_its_transformer(stack, flags, bert, tmp_path):
    model = toy_models.save_stack(tmp_path / "model", bert, **stack)
    assert_twin_agrees(trained("linear", labelled.texts(30, 1), model, flags))


def test_a_prompt_that_runs_into_the_text_is_refused():
    tokenizer = toy_models.tokenizer(32)
    kept = standalone_tokenizer(tokenizer, 6, "Ban: ").encode(PROBES[-1]).tokens
    assert kept == ["<s>", "ban", ":", "t", "##h", "</s>"]
    with pytest.raises(NotPortable, match="not tokenised apart"):
        standalone_tokenizer(tokenizer, 6, "ban")


@pytest.mark.parametrize("trainer", [name for name in TRAINERS if name not in EXPORTED])
def test_no_other_trainer_is_exported(trainer, bert, corpus):
    model = corpus / "words" if "lstm" in trainer else bert
    settings = {"features": "cosine"} if trainer in ("forest", "xgboost") else {}
    run = trained(trainer, labelled.pairs(12, 1, "score"), model, **settings)
    with pytest.raises(NotPortable, match=f"it is '{trainer}'"):
        Graph(Scorer.load(run).opened)
