"""What a run records, and how it treats data that differs from its own."""

import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
from helpers import cli, related_pairs, write_comedi, write_csv

import embedcache
import trainers
from embedcache import InputError, UsageError
from embedcache.readers import Reader, ReadOptions
from trainers import Pairs, Scorer
from trainers.runs import record as runs

ROWS = related_pairs(120, seed=4)
TEXTS, LABELS = [row[1:3] for row in ROWS], [row[3] for row in ROWS]
NO_VECTORS = {"features": "overlap"}


def test_a_groups_case_and_spacing_are_forgiven_and_any_other_is_warned_of(caplog):
    labels = [label + 3 * (n >= 60) for n, label in enumerate(LABELS)]
    pairs = Pairs.of(TEXTS, labels, ["eng"] * 60 + ["deu"] * 60)
    trainers.train("xgboost", pairs, out="run", settings=NO_VECTORS)
    scorer = Scorer.load("run")
    german = scorer.score(TEXTS, "deu")
    assert (german - scorer.score(TEXTS, "eng")).mean() > 2
    assert np.array_equal(scorer.score(TEXTS, " DEU"), german)
    assert np.array_equal(scorer.score(pairs, group="deu"), german) and not caplog.text
    for group, named in (("fra\x1b[2J", r"in 'fra\x1b[2J'"), (None, "without a group")):
        caplog.clear()
        scorer.score(TEXTS, group), scorer.score(TEXTS, group)
        [message] = caplog.messages
        assert named in message and "knows the groups 'deu', 'eng'" in message


@pytest.mark.parametrize("trainer", ["ordinal", "auto"])
def test_tied_medians_keep_the_scale_of_the_votes(trainer):
    votes = [[round(x), round(x), round(x) + (n < 3), round(x) + 1] for n, x in enumerate(LABELS)]
    rows = [(*texts, *cast) for texts, cast in zip(TEXTS, votes, strict=True)]
    write_csv("a.csv", rows, ("text_a", "text_b", *"wxyz"))
    flags = ["--raters", "w,x,y,z", "--target", "median", "--features", "overlap", "--json"]
    report = cli("train", trainer, "--train", "a.csv", "--out", "run", *flags).json
    scorer = Scorer.load("run")
    assert report["dev"]["alpha"] > 0.8 and scorer.levels.tolist() == list(range(7))
    assert set(scorer.score(TEXTS)) <= set(range(7))


def test_runs_that_differ_only_in_a_setting_have_different_signatures():
    signatures = [
        trainers.train("linear", Pairs.of(TEXTS, LABELS), settings=NO_VECTORS | {"penalty": each})[
            "signature"
        ]
        for each in (1, 2, 2.0)
    ]
    assert signatures[0] != signatures[1] == signatures[2]


def test_trainings_that_end_together_get_a_run_each(monkeypatch):
    barrier, write = Barrier(3, timeout=60), runs.Run.write
    monkeypatch.setattr(runs.Run, "write", lambda *given: (write(*given), barrier.wait()))
    with ThreadPoolExecutor(3) as pool:
        reports = list(
            pool.map(lambda n: trainers.train("overlap", Pairs.of(TEXTS, LABELS), seed=n), range(3))
        )
    assert [runs.Run.read(Path(report["run"])).seed for report in reports] == [0, 1, 2]
    assert len(list(Path("runs").iterdir())) == 3


@pytest.mark.parametrize(
    "command",
    [
        ("train", "overlap"),
        ("tune", "overlap"),
        ("train", "auto", "--set", "fine_tune=none"),
        ("train", "auto", "--set", "features=overlap"),
    ],
)
def test_training_sets_on_different_scales_are_refused_and_the_remedies_work(command):
    low, high = ROWS[:60], [(*row[:3], 1 + 4 * row[3]) for row in ROWS[60:]]
    for name, rows in (("low.csv", low), ("high.csv", high), ("both.csv", low + high)):
        write_csv(name, rows)
    refused = cli(*command, "--train", "low.csv", "--train", "high.csv", code=1)
    assert (
        "high.csv line 2: this set's labels run from 1" in refused.err and not Path("runs").exists()
    )
    cli("data", "merge", "low.csv", "high.csv", "--out", "merged.csv")
    for name in ("merged.csv", "both.csv"):
        assert trainers.train("overlap", name)["pairs"] == len(ROWS)


def scored(*labels, start=0, scale=None):
    made = Pairs.of(TEXTS[start : start + 40], np.resize(np.array(labels, float), 40))
    return Pairs([replace(row, scale=scale) for row in made.rows])


@pytest.mark.parametrize(
    "sets",
    [
        [(0, 1, 2, 3, 4), (0, 1)],
        [(0, 1.5, 3), (0, 0.3, 1)],
        [(0, 1, 2), (0, 0.5, 1)],
        [(-3, 0, 3), (-1, 0, 1)],
        [(0, 1), (0, 0.5, 1) * 6 + (0, 5)],
        [(0, 2.5, 5, 7.5, 10), (1, 2, 3, 4, 5)],
        [(1,), (0, 0.5, 1), (0, 50, 100)],
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_other_scales_are_found_in_any_order(sets, order):
    sets = [scored(*x, start=40 * n) for n, x in enumerate(sets[::order])]
    for join in (partial(trainers.train, "overlap"), trainers.read_pairs, trainers.split):
        with pytest.raises(InputError, match="If they share a scale"):
            join(sets)
    assert trainers.stats(sets)["pairs"] == sum(map(len, sets))
    assert len(trainers.read_pairs(sets, labels=False)) == sum(map(len, sets))
    assert len(trainers.leaks(sets, sets[0])) == 40


def votes_file(rater, *levels, count=40):
    votes = zip(TEXTS[:count], cycle(levels))
    frame = pd.DataFrame([{"text": x, "who": rater, "score": vote} for x, vote in votes])
    frame.to_csv(f"{rater}.csv", index=False)
    return f"{rater}.csv"


@pytest.mark.parametrize(
    "levels", [range(1, 11), range(1, 8), range(5), (0, 0.5, 1), (0, 40, 100), range(-3, 4)]
)
@pytest.mark.parametrize("order", [1, -1])
def test_files_of_votes_on_different_scales_are_refused(levels, order):
    files = [votes_file("a", 1, 2, 3, 4, 5), votes_file("b", *levels)][::order]
    for data in (files, list(map(pd.read_csv, files))):
        with pytest.raises(InputError, match="If they share a scale"):
            trainers.read_pairs(data, rater="who")
    assert len(trainers.read_pairs(files, rater="who", labels=False)) == 80
    cli("data", "merge", *files, "--rater", "who", "--out", "merged.csv")
    merged = trainers.read_pairs("merged.csv").labels
    assert (len(merged), merged.min()) == (40, 0) and merged.max() <= 1


@pytest.mark.parametrize("levels", [(1, 2, 3, 4), (2, 3, 4, 5), (4, 5), (3,)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_strict_or_lenient_raters_file_is_on_the_same_scale(levels, order):
    files = [votes_file("a", 1, 2, 3, 4, 5), votes_file("b", *levels)][::order]
    means = (np.resize([1, 2, 3, 4, 5], 40) + np.resize(levels, 40)) / 2
    assert trainers.read_pairs(files, rater="who").labels.tolist() == means.tolist()


@pytest.mark.parametrize(
    "files",
    [
        [(1, 2, 3, 4), (2, 3, 4, 5)],
        [(1, 2, 3), (1, 2, 3, 4)],
        [(0, 1, 2, 3, 4), (1, 2, 3, 4, 5), (0, 1, 2, 3, 4, 5)],
        [(1, 2, 3, 4, 5) * 7 + (55,), (1, 2, 3, 4, 5)],
    ],
)
def test_unused_ends_and_a_typo_are_not_another_scale(files):
    files = [votes_file(f"rater{n}", *levels) for n, levels in enumerate(files)]
    for ordered in (files, files[::-1]):
        assert len(trainers.read_pairs(ordered, rater="who")) == 40


def test_a_crowds_short_files_share_a_scale_unless_they_fill_very_little_of_it():
    rng = np.random.default_rng(0)
    files = [votes_file(f"rater{n}", *rng.integers(1, 6, 10), count=10) for n in range(100)]
    assert len(trainers.read_pairs(files, rater="who")) == 10
    for other in ((0, 50, 100), (80,)):
        with pytest.raises(InputError, match=r"and those of other\.csv from"):
            trainers.read_pairs([*files, votes_file("other", *other, count=10)], rater="who")


def test_votes_join_however_each_file_stores_accents():
    files = [
        [{"text": f"{word} {n}", "who": who, "score": vote} for n in range(3)]
        for word, who, vote in (("caf\u00e9", "a", 1), ("cafe\u0301", "b", 2))
    ]
    assert trainers.read_pairs(files, rater="who").labels.tolist() == [1.5] * 3


def test_votes_for_numbered_classes_have_no_scale():
    files = [votes_file("a", 0, 1), votes_file("b", *range(10))]
    assert len(trainers.read_pairs(files, rater="who", task="class")) == 40


def test_a_batch_that_covers_the_middle_or_the_top_of_the_scale_is_joined():
    for batch in ((2, 3, 4), (3, 4, 5)):
        assert len(trainers.read_pairs([scored(1, 2, 3, 4, 5), scored(*batch, start=40)])) == 80


def test_leaks_are_found_in_files_on_several_scales():
    wide = write_csv("wide.csv", [(*row[:3], 100 * row[3]) for row in ROWS[40:]])
    files = "--train", write_csv("a.csv", ROWS[:40]), "--train", wide
    found = cli("data", "leaks", *files, "--test", write_csv("test.csv", ROWS[35:45]), "--json")
    assert found.json["leaks"] == 10


def test_a_scale_that_the_layout_states_outweighs_the_labels():
    high, low = scored(3, 3.5, 4, scale=(1, 4)), scored(1, 1.5, 2, start=40, scale=(1, 4))
    assert trainers.train("overlap", [high, low])["pairs"] == 80
    with pytest.raises(InputError, match="If they share a scale"):
        trainers.train("overlap", [high, scored(3, 3.5, 4, start=40, scale=(0, 5))])


def test_a_few_rows_with_a_narrow_range_are_joined_with_more_of_their_kind():
    write_csv("few.csv", [(*row[:3], 0.2 + n / 12) for n, row in enumerate(ROWS[:8])])
    write_csv("more.csv", [(*row[:3], n % 11 / 10) for n, row in enumerate(ROWS[8:])])
    assert trainers.train("overlap", ["few.csv", "more.csv"])["pairs"] == len(ROWS)


def test_a_test_set_on_another_scale_is_warned_of():
    write_csv("train.csv", [(*row[:3], row[3] * 0.4) for row in ROWS[:60]])
    write_csv("test.csv", [(*row[:3], 1 + row[3] * 0.8) for row in ROWS[60:]])
    write_csv("same.csv", [(*row[:3], row[3] * 0.4) for row in ROWS[60:]])
    train = ["train", "overlap", "--train", "train.csv", "--test"]
    assert "If the scales differ" in cli(*train, "test.csv").err
    assert not cli(*train, "same.csv").err


def test_an_edited_run_is_refused_but_its_cache_may_be_moved(run):
    shutil.copytree(run, "run")
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(record | {"shards": "elsewhere"}))
    Scorer.load("run")
    record["label_range"][1] -= 4
    Path("run/run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="checksum"):
        Scorer.load("run")


def test_compare_trains_as_train_does_when_the_test_set_has_no_votes(bert):
    reader = Reader(ReadOptions(raters=("w", "x", "y")))
    rows = [(*row[1:3], round(row[3]), n % 4, 2) for n, row in enumerate(ROWS[:80])]
    write_csv("a.csv", rows, ("text_a", "text_b", *"wxy"))
    rated = trainers.read_pairs("a.csv", reader, "disagreement")
    test = Pairs.of(TEXTS[80:], [label / 2 for label in LABELS[80:]])
    [compared] = trainers.compare([bert], ["ordinal"], rated, test, out="out", resamples=20)[
        "results"
    ]
    trained = trainers.train("ordinal", rated, test=test)
    assert compared["spearman"] == pytest.approx(trained["test"]["spearman"])


def test_compare_times_the_whole_build_where_workers_encode(bert, monkeypatch):
    build = embedcache.build

    def with_workers(*arguments, **keywords):
        return replace(build(*arguments, **keywords), encode_seconds=0.0, seconds=4.0)

    monkeypatch.setattr(embedcache, "build", with_workers)
    pairs = Pairs.of(TEXTS[:20], LABELS[:20])
    report = trainers.compare([bert], ["cosine"], pairs, out="out", resamples=20)
    assert report["results"][0]["texts_per_second"] == 10 and report["split_by"] == "text"


def test_overwriting_a_run_keeps_what_is_not_its_own():
    train = partial(trainers.train, "overlap", Pairs.of(TEXTS, LABELS), overwrite=True)
    train(out="run"), train(out="run/inner")
    Path("run/notes.txt").write_text("mine")
    train(out="run", seed=1, settings={"holdout": 0})
    assert Path("run/notes.txt").read_text() == "mine" and Scorer.load("run/inner")
    assert not Path("run/held-out/dev.json").exists()
    trainers.bundle("run", "bundle")
    assert {path.name for path in Path("bundle").iterdir()} == {
        "run.json",
        "facts.json",
        "weights.safetensors",
    }
    Path("theirs").mkdir(), Path("theirs/run.json").write_text('{"format": 1, "files": {}}')
    with pytest.raises(UsageError, match="holds other files"):
        train(out="theirs")


def test_truncated_texts_are_counted_in_the_run_and_by_predict(bert):
    rows = [(id, a + " ban" * 200 * (n < 7), b, x) for n, (id, a, b, x) in enumerate(ROWS[:20])]
    data = write_csv("a.csv", rows)
    trained = cli(
        "train", "cosine", "--train", data, "--model", bert, "--encode-missing", "--out", "run"
    )
    assert "7 texts are longer" in trained.err and runs.Run.read(Path("run")).truncated == 7
    predicted = cli("predict", "run", data, "--out", "p.csv", "--json")
    assert "7 texts are longer" in predicted.err and predicted.json["truncated"] == 7


def test_a_column_that_ours_could_be_taken_for_is_refused():
    rows = [{"text": text, "label": ["a", "a_2"][n % 2]} for n, (text, _) in enumerate(TEXTS[:20])]
    trainers.train("linear", rows, settings={"features": "length", "holdout": 0}, out="run")
    write_csv("a.csv", [("ban", 1)], ("text", "p_a"))
    assert "rename or drop" in cli("predict", "run", "a.csv", "--out", "p.csv", code=1).err


@pytest.mark.parametrize("labels", [True, False])
def test_a_submission_of_medians_is_rounded_and_one_of_disagreement_is_not(labels):
    for subtask, low in ((1, 1.1), (2, 0.1)):
        folder = write_comedi(Path(f"{subtask}/english"), 0, 2, subtask, labels)
        pairs = trainers.read_pairs(folder, labels=None)
        trainers.write_predictions("a.zip", pairs, np.linspace(low, 3.9, len(pairs)), "comedi")
        lines = zipfile.ZipFile("a.zip").read("english.tsv").decode().split()[5::3]
        assert (set(lines) == set("1234")) == (subtask == 1)
