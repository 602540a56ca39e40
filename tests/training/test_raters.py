"""Votes in every form, the figures for each rater, and labels that weigh the raters."""

import json
from pathlib import Path

import krippendorff
import labelled
import numpy as np
import pandas as pd
import pytest
from helpers import cli, read_csv, write_csv
from scipy.stats import spearmanr
from sklearn.metrics import cohen_kappa_score

import trainers
from embedcache import Cache, InputError, UsageError
from trainers.tasks import task_of

TASKS = ["score", "class", "multilabel"]
NAMES = ["ann", "bob", "cy", "dee", "random"]


def one_vote_a_row(task, count=90, seed=0, care=0.85):
    """Four raters who are mostly right, and one who never looks; and the true labels."""
    rng, rows, votes = np.random.default_rng(seed), labelled.texts(count, seed, task), []
    for number, row in enumerate(rows):
        for name in NAMES:
            guess = rows[rng.integers(count)]["label"]
            vote = guess if name == "random" or rng.random() > care else row["label"]
            votes.append({"id": f"t{number}", "text": row["text"], "who": name, "label": vote})
    return votes, [tuple(x) if isinstance(x := row["label"], list) else x for row in rows]


def by_rater(pairs):
    return [dict(zip(row.raters, row.ratings, strict=True)) for row in pairs.rows]


def saved(name, rows):
    return write_csv(name, [row.values() for row in rows], list(rows[0]))


LONG = [("x", "ann", 1), ("y", "ann", 4), ("x", "bob", 2), ("y", "bob", "?")]


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        ([{"text": t, "who": r, "label": v} for t, r, v in LONG], {"rater": "who"}),
        ([{"text": t, "who": r, "judgment": v} for t, r, v in LONG], {"rater": "who"}),
        (
            [{"id": n, "text": t, "who": r, "v": v} for n, (t, r, v) in enumerate(LONG)],
            {"rater": "who", "label": "v"},
        ),
        (
            [{"text": "x", "ann": 1, "bob": 2}, {"text": "y", "ann": 4, "bob": ""}],
            {"raters": ["ann", "bob"]},
        ),
        (
            [{"text": "x", "v": "1,2", "w": "ann,bob"}, {"text": "y", "v": "?|4", "w": "bob|ann"}],
            {"votes": "v", "rater": "w"},
        ),
        (
            [
                {"text": "x", "v": {"ann": 1, "bob": 2}},
                {"text": "y", "v": '{"ann": 4, "bob": null}'},
            ],
            {"votes": "v"},
        ),
        *(
            (
                [
                    {"text": "x", "annotations": "1,2", "annotators": "ann,bob", "hard_label": 9},
                    {"text": "y", "annotations": "4,?", "annotators": "ann,bob", "hard_label": 9},
                ],
                flags,
            )
            for flags in ({"votes": "annotations"}, {"rater": "annotators"})
        ),
    ],
)
def test_every_form_gives_the_same_named_votes(rows, flags):
    pairs = trainers.read_pairs(rows, abstain="?", **flags)
    assert by_rater(pairs) == [{"ann": 1, "bob": 2}, {"ann": 4, "bob": None}]
    assert pairs.labels.tolist() == [1.5, 4]


def test_a_word_usage_graph_keeps_its_annotators_through_a_split():
    uses = [(f"u{n}", f"a bank {n}", "2:6") for n in range(20)]
    votes = [(f"u{n}", f"u{n + 10}", name, 1 + n % 4) for n in range(10) for name in ("ann", "bob")]
    folder, tabs = Path("graph/data/bank"), {"delimiter": "\t"}
    write_csv(folder / "uses.csv", uses, ("identifier", "context", "indexes_target_token"), **tabs)
    header = ("identifier1", "identifier2", "annotator", "judgment")
    write_csv(folder / "judgments.csv", votes, header, **tabs)
    assert not cli("data", "raters", "graph", "--rater", "annotator").err
    cli("data", "split", "graph", "--out", "parts")
    for source, count in (("graph", 10), ("parts/train.jsonl", 8)):
        found = cli("data", "raters", source, "--json").json["raters"]
        assert [(each["name"], each["votes"]) for each in found] == [("ann", count), ("bob", count)]


def test_votes_are_joined_across_files_and_sides_but_not_across_ids(caplog):
    header = ("text_a", "text_b", "who", "label")
    files = [
        write_csv("ann.csv", [("x", "y", "ann", 1), ("x", "y", "ann", 2)], header),
        write_csv("bob.csv", [("y", "x", "bob", 4)], header),
    ]
    assert by_rater(trainers.read_pairs(files, rater="who")) == [{"ann": 2, "bob": 4}]
    assert "first 'ann' at ann.csv line 3; the last counts" in caplog.text
    assert len(trainers.read_pairs(files, rater="who", task="class")) == 2
    twice = [{"id": id, "text": "x", "who": r, "label": id} for id in (1, 2) for r in "ab"]
    assert trainers.read_pairs(twice, rater="who").labels.tolist() == [1, 2]


def test_ids_of_votes_keep_nothing_apart_even_if_one_repeats():
    votes = [row | {"id": n + 1} for n, row in enumerate(one_vote_a_row("class", 6)[0])]
    pairs = trainers.read_pairs([*votes, votes[0] | {"who": "new"}], rater="who")
    assert list(map(len, pairs.votes)) == [6, 5, 5, 5, 5, 5]


def test_one_id_joins_texts_that_a_spreadsheet_changed_but_no_others(caplog):
    texts = ["=it's late", "'=it’s\u00a0late ", "it is early"]
    rows = [{"id": 1, "text": x, "who": n, "label": n} for n, x in enumerate(texts)]
    assert len(trainers.read_pairs(rows[:2], rater="who")) == 1 and not caplog.text
    assert len(trainers.read_pairs(rows[::2], rater="who")) == 2
    assert "the id '1' also stands beside other texts" in caplog.text


def test_a_raters_rows_add_up_to_a_list_of_classes():
    cast = [("ann", "a"), ("ann", "b"), ("bob", "")]
    rows = [{"text": "x", "who": name, "label": label} for name, label in cast]
    pairs = trainers.read_pairs(rows, rater="who", task="multilabel")
    assert by_rater(pairs) == [{"ann": ("a", "b"), "bob": ()}]


@pytest.mark.parametrize(
    ("last", "flags", "message"),
    [
        ({"who": "bob", "label": "high"}, {}, 'row 2: the rating "high" is not a number'),
        ({"who": " ", "label": 2}, {}, "row 2: the rater's name is empty"),
        ({"who": "ann,bob", "label": 2}, {"votes": "label"}, "row 2: there are 1 votes and 2"),
    ],
)
def test_a_bad_vote_is_named_at_its_own_row(last, flags, message):
    rows = [{"text": "x", "who": name, "label": 1} for name in "ac"] + [{"text": "x", **last}]
    with pytest.raises(InputError, match=message):
        trainers.read_pairs(rows, rater="who", **flags)


def test_repeated_rows_are_warned_of_with_the_flag_that_joins_them():
    votes = one_vote_a_row("class", 12)[0]
    assert "48 of the 60 rows repeat" in cli("data", "stats", saved("a.csv", votes)).err
    pd.DataFrame(votes).rename(columns={"who": "Worker ID"}).to_csv("b.csv", index=False)
    assert "pass --rater 'Worker ID'." in cli("data", "stats", "b.csv").err
    joined = cli("data", "stats", "b.csv", "--rater", "Worker ID", "--json")
    assert joined.json["pairs"] == 12 and "repeat" not in joined.err
    assert not cli("data", "stats", saved("c.csv", [*votes[::5], votes[0]])).err


@pytest.mark.parametrize("task", TASKS)
def test_one_vote_a_row_goes_through_every_command(task):
    votes, flags = one_vote_a_row(task)[0], ("--rater", "who", "--target", "weighted", "--json")
    Cache("shards", labelled.BAG).encode([row["text"] for row in votes])
    cli("data", "split", saved("votes.csv", votes), "--out", "parts", "--test", 0.2, *flags)
    assert sum(len(read_csv(path)) for path in Path("parts").iterdir()) == len(votes)
    data = ("--train", "parts/train.csv", "--test", "parts/test.csv")
    report = cli("train", "linear", *data, "--out", "run", *flags).json
    assert (report["task"], report["pairs"], report["test"]["n"]) == (task, 63, 18)
    cli("predict", "run", "parts/test.csv", "--out", "out.csv", "--rater", "who")
    metric = {"score": "spearman", "class": "accuracy", "multilabel": "micro_f1"}[task]
    for predictions in ("run", "out.csv"):
        scored = cli("evaluate", predictions, "parts/test.csv", *flags).json
        assert scored[metric] == pytest.approx(report["test"][metric]) and scored[metric] > 0.6


def test_a_test_set_of_settled_labels_may_follow_votes(caplog):
    votes, gold = pd.DataFrame(one_vote_a_row("class")[0]), labelled.texts(30, 1)
    given = {"shards": "shards", "model": labelled.BAG, "encode_missing": True}
    report = trainers.train("linear", votes, test=gold, rater="who", target="weighted", **given)
    assert report["test"]["n"] == 30 and "has no column for --rater" in caplog.text
    with pytest.raises(InputError, match="no column is named 'who'"):
        trainers.read_pairs(gold, rater="who")


@pytest.mark.parametrize("task", TASKS)
def test_the_random_rater_is_worst_and_alone_doubtful(task):
    saved("votes.csv", one_vote_a_row(task)[0])
    report = cli("data", "raters", "votes.csv", "--rater", "who", "--json").json
    worst, *others = report["raters"]
    assert (worst["name"], worst["votes"], worst["doubtful"]) == ("random", 90, True)
    assert worst["interval"][0] < 0 < worst["interval"][1]
    assert worst["alpha_without"] > report["alpha"] + 0.1
    assert not any(each["doubtful"] or each["alpha_without"] > report["alpha"] for each in others)
    stats = cli("data", "stats", "votes.csv", "--rater", "who", "--json").json
    assert stats["agreement"]["alpha"] == pytest.approx(report["alpha"])
    table = cli("data", "raters", "votes.csv", "--rater", "who").out.splitlines()
    assert table[1].startswith("random") and table[1].endswith("doubtful")


@pytest.mark.parametrize(("task", "level"), [("score", "ordinal"), ("class", "nominal")])
def test_the_figures_are_those_of_the_references(task, level):
    rng = np.random.default_rng(0)
    votes = (rng.integers(1, 4, 60) + rng.integers(0, 2, (4, 60))).astype(float)
    votes[1:][rng.random((3, 60)) < 0.5] = np.nan
    table = {"text": list(map(str, range(60))), **dict(zip("abcd", votes, strict=True))}
    report = trainers.raters(table, raters=list("abcd"), task=task)
    for each in report["raters"]:
        own, others = votes[at := "abcd".index(each["name"])], np.delete(votes, at, axis=0)
        alpha = krippendorff.alpha(others, level_of_measurement=level)
        assert each["alpha_without"] == pytest.approx(alpha)
        both = ~np.isnan(others) & ~np.isnan(own)
        shared = both.any(axis=0)
        if task == "score":
            rest = np.nanmean(others[:, shared], axis=0)
            assert each["bias"] == pytest.approx(np.mean(own[shared] - rest))
            expected = spearmanr(own[shared], rest).statistic
        else:
            rows = both.nonzero()[1]
            weights = 1 / both.sum(axis=0)[rows]
            expected = cohen_kappa_score(own[rows], others[both], sample_weight=weights)
        assert each["agreement"] == pytest.approx(expected) and each["shared"] == shared.sum()


@pytest.mark.parametrize("task", TASKS)
def test_an_interval_covers_the_agreement_on_many_more_rows(task):
    def figures(votes):
        return {each["name"]: each for each in trainers.raters(votes, rater="who")["raters"]}

    votes = one_vote_a_row(task, 900)[0]
    whole, parts = figures(votes), [figures(votes[at : at + 225]) for at in range(0, 4500, 225)]
    ends = [(part[n]["interval"], whole[n]["agreement"]) for part in parts for n in NAMES]
    assert np.mean([low <= true <= high for (low, high), true in ends]) >= 0.88
    assert max(high - low for (low, high), _ in ends) < 0.7


def test_a_rater_who_always_says_the_same_has_no_agreement_and_a_bias():
    table = {"text": list("stuvwxyz"), "a": [1, 2] * 4, "b": [1, 2] * 4, "c": [2] * 8}
    table["new"] = [1, *[None] * 7]
    for task in ("score", "class"):
        worst, *_, last = trainers.raters(table, raters=list(table)[1:], task=task)["raters"]
        assert (worst["name"], worst["agreement"], worst["bias"]) == ("c", 0, 0.5)
        assert (last["name"], last["agreement"], last["interval"]) == ("new", None, None)
    assert worst["favours"] == "2"


def test_raters_who_cannot_be_compared_are_refused(caplog):
    lists = [{"text": "x", "v": [1, 2]}, {"text": "y", "v": [1, 2, 3]}]
    with pytest.raises(InputError, match="no raters' names"):
        trainers.raters(lists, votes="v")
    assert len(trainers.raters(lists[1:], votes="v")["raters"]) == 3
    assert "each position in the lists" in caplog.text
    with pytest.raises(InputError, match="no row has two votes"):
        trainers.raters([{"text": text, "rater": "a", "label": 1} for text in "xy"])
    with pytest.raises(UsageError, match="has no votes; see --rater"):
        trainers.raters(labelled.texts(9, 0))


@pytest.mark.parametrize("task", TASKS)
def test_weighted_labels_are_nearer_the_truth(task):
    votes, truth = one_vote_a_row(task, 300, care=0.9)
    careless = one_vote_a_row(task, 300, care=0)[0]
    votes = [
        bad if good["who"] == "dee" else good for good, bad in zip(votes, careless, strict=True)
    ]

    def error(target):
        labels = trainers.read_pairs(votes, rater="who", target=target).labels
        if task == "score":
            return np.mean(np.square(labels - truth))
        return np.mean([label != true for label, true in zip(labels, truth, strict=True)])

    assert error("weighted") < 0.6 * error(None)


def test_a_harsh_raters_bias_is_taken_out():
    table = {"text": list(map(str, range(101))), "a": [*[2, 4] * 50, None]}
    table |= {"b": table["a"], "harsh": [*[1, 3] * 50, 1]}
    labels = trainers.read_pairs(table, raters=["a", "b", "harsh"], target="weighted").labels
    assert labels[-1] == pytest.approx(labels[0], abs=0.1)


def test_a_model_is_fitted_to_the_weighted_shares():
    pairs = trainers.read_pairs(one_vote_a_row("class")[0], rater="who")
    weighted = trainers.read_pairs(pairs, target="weighted")
    task = task_of(weighted)
    assert task.targets(weighted).sum(axis=1) == pytest.approx(1)
    assert task.targets(weighted).max(axis=1).mean() > 0.95 > task.targets(pairs).max(axis=1).mean()


@pytest.mark.parametrize("task", TASKS)
def test_weighted_labels_are_written_with_one_row_an_example(task):
    votes = [row | {"time": n, "note": "kept"} for n, row in enumerate(one_vote_a_row(task)[0])]
    cli("data", "raters", saved("votes.csv", votes), "--rater", "who", "--out", "labels.json")
    assert list(json.loads(Path("labels.json").read_text())[0]) == [
        "id",
        "text",
        "note",
        "weighted_label",
    ]
    written = trainers.read_pairs("labels.json", label="weighted_label").labels.tolist()
    assert written == trainers.read_pairs(votes, rater="who", target="weighted").labels.tolist()
