"""A dev score is near the score on new data, even where the labels can only be memorised."""

import re

import numpy as np
import pytest
from helpers import cli, true_vectors, write_csv

import embedcache
import trainers
from embedcache.readers import Reader, ReadOptions
from trainers.predictions import SeenRows

HEADER = ("text_a", "text_b", "score", "block")


def bag_of_words(texts):
    words = [re.findall(r"\w+", text.lower()) for text in texts]
    return np.array([true_vectors(each, 96).sum(axis=0) for each in words])


def by_block(name, blocks, size, rng):
    """The label is the block's own number, and a block's texts share a word."""
    effects = rng.permutation(np.linspace(0, 5, blocks))
    return [
        (
            f"{word} {word} a{word}x{n}",
            f"{word} {word} b{word}x{n}",
            effect + rng.normal() / 4,
            word,
        )
        for number, effect in enumerate(effects)
        for word in [f"{name}{number}"]
        for n in range(size)
    ]


def by_text(name, texts, rng):
    """The label is the first text's own number, and that text is written in several ways."""
    return [
        (form, f"{name}{number}x{n}", effect + rng.normal() / 4, "")
        for number, effect in enumerate(rng.uniform(0, 5, texts))
        for word in [f"{name}{number}"]
        for n, form in enumerate([word, word.upper(), f"{word}!", f"{word}?", f'"{word}"'])
    ]


def train(trainer, rows, new, **keywords):
    files = [write_csv(f"{name}.csv", part, HEADER) for name, part in (("a", rows), ("b", new))]
    encoder = embedcache.CustomEncoder(bag_of_words, name="words", version="1", dim=96)
    embedcache.build([text for row in rows + new for text in row[:2]], "shards", encoder)
    reader = Reader(ReadOptions(block="block"))
    settings = {"features": "cosine,topic,concat", **keywords}
    return trainers.train(trainer, files[0], test=files[1], reader=reader, settings=settings)


@pytest.mark.parametrize("trainer", ["linear", "xgboost"])
@pytest.mark.parametrize("blocks", [2, 4])
def test_labels_that_depend_only_on_the_block(trainer, blocks):
    rng = np.random.default_rng(blocks)
    report = train(trainer, by_block("old", blocks, 150, rng), by_block("new", 150, 2, rng))
    # Nothing carries over to a new block, so the true score is 0.
    assert all(abs(report[part]["spearman"] or 0) < 0.25 for part in ("dev", "test"))
    assert (report["dev"]["n"], report["dev"]["split_by"]) == (150, "block and text")


@pytest.mark.parametrize("trainer", ["linear", "xgboost", "auto"])
def test_labels_that_depend_only_on_the_text(trainer):
    rng = np.random.default_rng(0)
    settings = {"holdout": 0.4} | ({"budget": 0} if trainer == "auto" else {})
    report = train(trainer, by_text("old", 150, rng), by_text("new", 150, rng), **settings)
    assert abs(report["dev"]["spearman"] - report["test"]["spearman"]) < 0.25
    assert report["dev"]["split_by"] == "text"


def test_where_all_texts_are_linked_the_dev_score_comes_with_a_warning():
    write_csv("a.csv", [(n, f"t{n}", f"t{n + 1}", n % 7) for n in range(60)])
    result = cli("train", "overlap", "--train", "a.csv")
    assert "Results on new texts may be worse" in result.err
    assert "share no duplicate row with training (5-fold cross-validation)" in result.out


@pytest.mark.parametrize("trainer", ["ordinal", "xgboost", "forest"])
def test_new_texts_of_known_blocks_are_never_scored_backwards(trainer):
    encoder = embedcache.CustomEncoder(bag_of_words, name="words", version="1", dim=96)
    for seed in range(6):
        rows = by_block("b", 8, 30, np.random.default_rng(seed))
        rows = [{"text": a, "score": score, "block": block} for a, _, score, block in rows]
        given = {"model": encoder, "encode_missing": True, "settings": {"holdout": 0}}
        report = trainers.train(trainer, rows[::2], test=rows[1::2], **given)
        assert report["test"]["spearman"] > 0.7


def test_rows_that_a_model_has_seen_cannot_be_scored(run, corpus):
    opened = trainers.Scorer.load(run).opened
    train, test = (trainers.read_pairs(corpus / name) for name in ("train.csv", "test.csv"))
    with pytest.raises(SeenRows, match="240 of these 300 rows"):
        opened.pipeline.predict(opened.dataset(train + test)).scores()
    assert (
        "all 240 rows of the data had a part"
        in cli("evaluate", run, corpus / "train.csv", code=1).err
    )
    mixed, fresh = trainers.evaluate(run, train + test), trainers.evaluate(run, test)
    assert mixed.pop("seen") == 240 and mixed == pytest.approx(fresh)
