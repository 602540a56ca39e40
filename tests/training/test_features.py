"""The learned projection, the features of spelling, and the thresholds."""

import numpy as np
import pytest
from labelled import dataset

from trainers.features import lexical
from trainers.features.extraction import Features
from trainers.metrics import spearman
from trainers.solvers import thresholds


def senses(count, seed):
    """Three of 60 dimensions decide a pair's label, and a rotation hides which."""
    rng = np.random.default_rng(seed)
    vectors, same = rng.normal(size=(2 * count, 60)), rng.integers(2, size=count).astype(bool)
    vectors[1::2, :3][same] = vectors[::2, :3][same]
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(60, 60)))[0]
    texts = [(f"a{n}", f"b{n}") for n in range(count)]
    return texts, same * 1.0, np.float32(vectors @ rotation)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_projection_finds_the_directions_that_count(sign):
    texts, labels, vectors = senses(2000, 1)
    features = Features(["standard", "learned", "projected"], ["space"], {})
    features.fit(dataset(texts, sign * labels, vectors), 0)
    new = senses(1000, 2)
    plain, learned, projected = (spearman(x, new[1]) for x in features.transform(dataset(*new)).x.T)
    assert projected > 0.4 and projected > max(plain, abs(learned)) + 0.15


def test_a_training_rows_projection_never_saw_its_label():
    texts, _, vectors = senses(300, 1)
    noise, features = np.random.default_rng(5).random(300), Features(["projected"], ["space"], {})
    held_out = features.fit(dataset(texts, noise, vectors), 0).x[:, 0]
    seen = features.transform(dataset(texts, noise, vectors)).x[:, 0]
    assert abs(spearman(held_out, noise)) < 0.15 < abs(spearman(seen, noise))


def surface(name, first, second):
    return lexical.overlaps([name], [first, second], np.array([[0, 1]]), len)[0][0]


def test_spelling_is_the_share_of_common_character_grams():
    # " abc " and " abd " share two of their four bigrams, and nothing longer than three letters.
    assert surface("spelling", "ABC", "abd").tolist() == pytest.approx([0.5**0.5, 0.5, 0, 0, 0, 0])
    assert surface("spelling", "same words", "Same words!").tolist() == [1] * 6


def test_alignment_matches_inflected_words_and_puts_the_lesser_side_first():
    found = surface("alignment", "walked xy", "walkes")  # Five of seven letter pairs are shared.
    best = 5 / 7
    lesser, greater = [best / 2, best**3 / 2, 1 / 2, np.log(2)], [best, best**3, 1, np.log(2)]
    assert found.tolist() == pytest.approx(lesser + greater, abs=1e-5)


@pytest.mark.parametrize("name", ["spelling", "alignment"])
@pytest.mark.parametrize("other", ["", "?!", "他来了", "a longer text, of words"])
def test_they_ignore_a_pairs_order_and_take_any_text(name, other):
    there, back = surface(name, "some words", other), surface(name, other, "some words")
    assert np.isfinite(there).all() and np.array_equal(there, back)


def test_a_groups_thresholds_lie_half_way_to_the_shared_ones():
    scores, groups = np.tile(np.linspace(0, 1, 500), 2), np.repeat([0, 1], 500)
    own = np.array([[0.2, 0.6], [0.4, 0.8]])
    labels = (scores[:, None] > own[groups]).sum(axis=1)
    *cuts, shared = thresholds.fit(scores, labels, groups, 2, np.arange(3))
    assert np.allclose(cuts, (own + shared) / 2, atol=0.011)
