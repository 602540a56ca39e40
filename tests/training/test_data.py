from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, read_csv, write_comedi, write_csv

import trainers
from embedcache import InputError, UsageError
from trainers import Pairs, read_pairs
from trainers.data.splits import assign_folds


def test_stats_counts_chinese_by_character_and_gives_agreement():
    rows = [
        ("我喜欢猫。", "他有3只狗", "zh", 1, 1),
        ("one two", "three four", "en", 2, 2),
        ("a b", "c d", "en", 4, 4),
    ]
    write_csv("a.csv", rows, ("text_a", "text_b", "language", "x", "y"))
    report = cli("data", "stats", "a.csv", "--raters", "x,y", "--json").json
    assert (report["groups"]["zh"]["length"]["min"], report["groups"]["zh"]["length"]["max"]) == (
        4,
        5,
    )
    assert report["agreement"] == {"pairs": 3, "votes_per_pair": 2, "alpha": 1, "rater_vs_rest": 1}
    assert [each["count"] for each in report["label"]["histogram"]] == [1, 1, 1]
    assert "raters' alpha" in cli("data", "stats", "a.csv", "--raters", "x,y").out


@pytest.mark.parametrize(
    ("flags", "column"),
    [([], "text_a"), (["--group", "topic"], "topic"), (["--block", "topic"], "topic")],
)
def test_split_keeps_linked_rows_on_one_side(flags, column):
    rows = [(f"anchor {n // 2}", f"other {n}", n, n // 10) for n in range(200)]
    write_csv("a.csv", rows, ("text_a", "text_b", "score", "topic"))
    cli("data", "split", "a.csv", "--out", "parts", "--test", 0.2, *flags)
    parts = [read_csv(f"parts/{name}.csv") for name in ("train", "dev", "test")]
    assert list(map(len, parts)) == [140, 20, 40]
    values = [{row[column] for row in part} for part in parts]
    assert sum(map(len, values)) == len(set().union(*values))
    assert "train.csv exists" in cli("data", "split", "a.csv", "--out", "parts", code=2).err


def test_split_says_when_everything_is_linked():
    write_csv("a.csv", [(n, f"t{n}", f"t{n + 1}", 1) for n in range(20)])
    assert "--allow-shared-texts" in cli("data", "split", "a.csv", "--out", "parts", code=1).err
    cli("data", "split", "a.csv", "--out", "parts", "--allow-shared-texts")


def test_folds_and_splits_of_comedi_go_by_lemma_and_keep_spans():
    pairs = read_pairs(write_comedi(Path("english"), 0, lemmas=10))
    fold = assign_folds(pairs, 5, seed=0).parts
    assert np.bincount(fold).tolist() == [56] * 5
    assert len({(row.block, number) for row, number in zip(pairs.rows, fold, strict=True)}) == 10
    cli("data", "split", "english", "--out", "parts")
    again = read_pairs(sorted(Path("parts").iterdir()))
    assert {(r.texts, r.label, r.ratings) for r in again.rows} == {
        (r.texts, r.label, r.ratings) for r in pairs.rows
    }


def test_merge_rescales_and_averages():
    write_csv("semrel.csv", [("1", "a\nb", 0.5), ("2", "c\nd", 0.2)], ("PairID", "Text", "Score"))
    write_csv(
        "sick.txt",
        [("b", "a", 5), ("e", "f", 2)],
        ("sentence_A", "sentence_B", "relatedness_score"),
        delimiter="\t",
    )
    write_csv("mine.csv", [("1", "g", "h", 3)])
    merge = ["data", "merge", "semrel.csv", "sick.txt", "mine.csv", "--out", "all.jsonl", "--scale"]
    assert "mine.csv line 2" in cli(*merge, "mine.csv=0:2", code=1).err
    cli(*merge, "mine.csv=0:10")
    assert read_pairs("all.jsonl").labels.tolist() == [0.75, 0.2, 0.25, 0.3]


def test_the_flags_that_read_a_file_read_its_parts():
    Path("a.csv").write_bytes("".join(f"é{n},b{n},{n % 5},-\n" for n in range(20)).encode("cp1252"))
    flags = [
        "--no-header",
        "--text-a",
        "1",
        "--text-b",
        "2",
        "--raters",
        "3,4",
        "--abstain",
        "-",
        "--encoding",
        "cp1252",
    ]
    cli("data", "split", "a.csv", "--out", "parts", *flags)
    report = cli("data", "leaks", "--train", "parts/train.csv", "--test", "a.csv", *flags, "--json")
    assert report.json["leaks"] == 16


def test_a_stray_group_is_warned_of_and_does_not_take_over(caplog):
    rows = [(f"a{n}", "b", n, "en" if n else "EN") for n in range(300)]
    pairs = read_pairs(write_csv("a.csv", rows, ("text_a", "text_b", "score", "language")))
    assert pairs.weights.max() < 2 and "'EN'" in caplog.text


@pytest.mark.parametrize("flags", [["--label", "x"], ["--raters", "x,y"]])
def test_a_value_far_off_the_scale_is_pointed_out(flags):
    rows, header = [(f"a{n}", "b", 1 + n % 5, 3) for n in range(30)], ("a", "b", "x", "y")
    assert not cli("data", "stats", write_csv("a.csv", rows, header), *flags).err
    write_csv("a.csv", [*rows, ("Sum", "of all", 90, 3)], header)
    assert "(1): 90 at a.csv line 32" in cli("data", "stats", "a.csv", *flags).err


def test_a_new_split_leaves_no_part_of_an_older_one():
    write_csv("a.csv", [(n, f"=a{n}", f"b{n}", 1) for n in range(20)])
    split = ["data", "split", "a.csv", "--out", "parts"]
    assert "Warning: parts/train.csv: an apostrophe" in cli(*split).err
    cli(*split, "--dev", 0, "--overwrite")
    assert sorted(path.name for path in Path("parts").iterdir()) == ["test.csv", "train.csv"]
    cli(*split, "--format", "xlsx")
    assert all(row.texts[0][0] == "=" for row in read_pairs("parts/train.xlsx").rows)


@pytest.mark.parametrize(
    ("source", "form", "flag"),
    [("a.csv", "csv", "--separator=;"), ("a.csv", "xlsx", "--sheet=Rated"), ("-", "csv", "--id=x")],
)
def test_parts_keep_the_header_row_separator_and_sheet_that_flags_name(source, form, flag):
    data = "Round;2;ours\n\nx;y;z\n" + "".join(f"a{n};b{n};{n % 3}\n" for n in range(20))
    Path("a.csv").write_text(data)
    flags = ["--header-row", 3, "--text-a", 1, "--text-b", 2, "--label", "z", flag]
    cli("data", "split", source, "--out", "parts", "--format", form, *flags, stdin=data.encode())
    assert cli("data", "stats", f"parts/train.{form}", "--json", *flags).json["pairs"] == 16


def test_pairs_from_python_values_are_checked():
    for pairs, labels in (([{"a": "x", "b": "y"}], None), ([3], None), ([("a", "b")], [np.nan])):
        with pytest.raises(InputError, match="pair 0"):
            Pairs.of(pairs, labels)


def test_the_data_commands_have_python_forms():
    write_csv("a.csv", [(n, f"a{n}", f"b{n}", n % 5) for n in range(40)])
    assert trainers.stats("a.csv") == cli("data", "stats", "a.csv", "--json").json
    parts = trainers.split("a.csv", test=0.25, seed=3)
    cli("data", "split", "a.csv", "--out", "parts", "--test", 0.25, "--seed", 3)
    assert parts["test"].digest == read_pairs("parts/test.csv").digest
    assert trainers.leaks(parts["train"], parts["test"]) == []
    assert len(trainers.leaks("a.csv", parts["test"])) == 10
    assert trainers.merge(["a.csv"], scales={"a.csv": (0, 8)}).labels[:3].tolist() == [
        0,
        1 / 8,
        1 / 4,
    ]
    assert np.bincount(trainers.folds("a.csv", 4)).tolist() == [10] * 4
    assert trainers.evaluate(np.arange(40) % 5, "a.csv")["mse"] == 0
    with pytest.raises(InputError, match="each of the 40 rows"):
        trainers.evaluate(np.zeros(3), "a.csv")
    with pytest.raises(UsageError, match="something to train on"):
        trainers.split("a.csv", dev=0.5, test=0.5)


def test_true_and_false_are_two_classes_in_every_form():
    frame = pd.DataFrame({"text": [*"abcd"], "label": [True, False] * 2})
    frame.to_csv("a.csv"), frame.to_json("a.json", orient="records")
    listed = [trainers.Pairs.of(frame.text, x) for x in (frame.label, frame.label.to_numpy())]
    for data in (frame, "a.csv", "a.json", *listed):
        for task in (None, "class"):
            assert trainers.read_pairs(data, task=task).labels.tolist() == ["True", "False"] * 2
        assert trainers.read_pairs(data, task="score").labels.tolist() == [1, 0] * 2
    frame.assign(label=["true", "0", "1", "F"]).to_csv("mixed.csv")
    assert trainers.read_pairs("mixed.csv").labels.tolist() == [1, 0] * 2


def test_merging_refuses_to_replace_a_field_with_a_column_of_its_own():
    rows = [{"text": x, "label": x, "origin": "Peru", "year": 2024} for x in "ab"]
    with pytest.raises(InputError, match="column 'origin' of their own"):
        trainers.merge({"data": rows}, fields="origin")
    assert trainers.merge({"data": rows}, fields="year").rows[0].cells["year"] == 2024
