"""One rule says which pairs belong together, and every split and interval follows it."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from helpers import cli, read_csv, write_csv
from hypothesis import given
from hypothesis import strategies as st

import trainers
from embedcache.readers import Row
from trainers import Pairs, evaluate
from trainers.data import splits
from trainers.data.pairs import among


def pairs_of(labels, groups=None, blocks=None):
    pairs = Pairs.of([(f"a{n}", f"b{n}") for n in range(len(labels))], labels, groups)
    blocks = [None] * len(labels) if blocks is None else map(str, blocks)
    return Pairs([replace(row, block=b) for row, b in zip(pairs.rows, blocks, strict=True)])


def with_twins():
    """Each pair stands twice: turned round, in other case and punctuation, in another block."""
    rows = [(f"The cat {n}", f"a dog {n}", n % 5, f"x{n // 2}") for n in range(100)]
    return rows + [(b.upper(), a + "!", label, f"y{block}") for a, b, label, block in rows]


def test_duplicates_under_two_blocks_stay_together_in_the_holdout_and_the_folds():
    pairs = Pairs([Row((a, b), "", label=x, block=block) for a, b, x, block in with_twins()])
    for split in (splits.holdout(pairs, 0.2, 0), splits.assign_folds(pairs, 5, 0)):
        assert np.array_equal(split.parts[:100], split.parts[100:]) and not split.broken
        assert np.unique(split.parts, return_counts=True)[1].min() == 40


@pytest.mark.parametrize("flags", [[], ["--block", "topic"], ["--allow-shared-texts"]])
def test_a_split_leaves_nothing_for_leaks_to_find(flags):
    write_csv("a.csv", with_twins(), ("text_a", "text_b", "score", "topic"))
    cli("data", "split", "a.csv", "--out", "parts", *flags)
    found = cli("data", "leaks", "--train", "parts/train.csv", "--test", "parts/test.csv", "--json")
    assert (found.json["leaks"], len(read_csv("parts/test.csv"))) == (0, 20)


@given(
    st.lists(st.tuples(*[st.integers(0, top) for top in (60, 60, 6, 2)]), min_size=8, max_size=60),
    st.booleans(),
)
def test_a_split_has_no_empty_part_and_names_all_that_it_divides(cells, blocked):
    rows = [
        Row((f"t{a}", f"t{b}"), "", block=f"b{block}" if blocked else None, group=str(group))
        for a, b, block, group in cells
    ]
    for split in (
        splits.holdout(Pairs(rows), 0.1, 0),
        splits.assign_folds(Pairs(rows), 5, 0),
    ):
        assert len(set(split.parts)) == np.ptp(split.parts) + 1 > 1
        placed = list(zip(rows, split.parts, strict=True))
        seen = {
            "text": {(text, part) for row, part in placed for text in row.texts},
            "block": {(row.block, part) for row, part in placed if row.block},
        }
        for link, found in seen.items():
            assert len(found) == len(dict(found)) or link in split.broken


@pytest.mark.parametrize("size", [4, 5])
def test_many_small_groups_are_held_out_whole_with_a_short_message(size):
    rows = [(f"a{n} x", f"b{n} x", n % 3, f"query {n // size}") for n in range(2000)]
    write_csv("a.csv", rows, ("text_a", "text_b", "score", "group"))
    result = cli("train", "overlap", "--train", "a.csv", "--group", "group")
    assert "share no small group or text" in result.out and len(result.out + result.err) < 1000
    assert result.out.splitlines()[1].split()[:2] == ["validation", "400"]


def test_leaks_takes_linear_memory_on_a_repeated_pair():
    pairs = Pairs.of([("a", "b")] * 2000)
    tracemalloc.start()
    found = splits.leaks(pairs, pairs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6 and len(found) < 4000
    assert [len(set(side)) for side in zip(*found, strict=True)] == [2000, 2000]


def test_few_blocks_give_no_interval_and_one_block_gives_a_wide_one_with_a_warning(caplog):
    labels, noise = np.random.default_rng(0).normal(size=(2, 90))
    assert (
        evaluate(labels + noise, pairs_of(labels, blocks=np.arange(90) % 3))["interval_low"] is None
    )
    scores = evaluate(labels + noise, pairs_of(labels, blocks=[0] * 90))
    assert (
        scores["resampled_by"] == "text" and scores["interval_high"] > scores["interval_low"] + 0.1
    )
    assert "The bootstrap resamples by text" in caplog.text and "new blocks may be" in caplog.text


def test_where_most_texts_are_linked_the_dev_score_says_what_it_is_for():
    rows = [(n, "shared" if n % 5 else f"a{n}", f"b{n}", n % 7) for n in range(1200)]
    result = cli("train", "overlap", "--train", write_csv("a.csv", rows))
    assert "link 80% of the rows into one set" in result.out


def test_constant_predictions_in_a_group_count_as_zero_in_the_score_and_its_interval():
    labels = np.arange(40.0)
    pairs, values = pairs_of(labels, "a" * 20 + "b" * 20), labels.clip(max=20)
    assert evaluate(values, pairs)["spearman"] == pytest.approx(0.5)
    values[:2] = 1, 0
    scores = evaluate(values, pairs)
    assert 0.48 < scores["interval_low"] < scores["interval_high"] < 0.52


def test_out_of_fold_predictions_come_in_the_pairs_order_from_the_other_folds():
    folds, values = np.array([1, -1, 0, 2, 1, 0]), np.arange(6)
    found = splits.Split(folds, folds, "row").out_of_fold(
        lambda rest, held: 100 * values[held] + values[rest].sum()
    )
    assert found.tolist() == [11, 208, 312, 411, 508]


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("Learn C#", "Learn C++", False),
        ("Learn C", "Learn C++", False),
        ("x < 3", "x > 3", False),
        ("a != b", "a = b", False),
        ("It is -5", "It is 5", False),
        ("Take 1.25 mg", "Take 12.5 mg", False),
        ("Save $5", "Save 5%", False),
        ("Great :)", "Great :(", False),
        ("It's $1,000 (for COVID-19)!", "it 's $ 1000 for covid 19", True),
        ("#Learn C++: *now*.", "learn c++ now", True),
    ],
)
def test_symbols_tell_rows_apart_and_punctuation_does_not(first, second, same):
    train, test = Pairs.of([first]), Pairs.of([second])
    assert bool(trainers.leaks(train, test)) == among(test, train.hashes[:, 0])[0] == same


def test_the_hashes_that_the_first_release_stored_still_find_their_rows():
    stored = np.array([-429886024220013948])
    assert among(Pairs.of([("Learn C++", "in 1.5 days"), ("a", "b")]), stored).tolist() == [1, 0]
