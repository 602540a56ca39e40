import json
from pathlib import Path

import pytest
from helpers import write_comedi, write_csv

from embedcache import InputError
from embedcache.readers import Reader
from trainers import read_pairs


def rows(path):
    return [(*row.texts, row.label) for row in read_pairs(path).rows]


def test_semrel_splits_its_cell_and_its_twins_are_not_mixed():
    header = ("PairID", "Text", "Score")
    write_csv(
        "eng/train.csv", [("E-1", 'One, "1".\nTwo.', 0.5), ("E-2", "Three.\tFour.", 1)], header
    )
    write_csv("eng/test.csv", [("E-3", "Five.\r\nSix.")], header[:2])
    assert rows("eng/train.csv") == [('One, "1".', "Two.", 0.5), ("Three.", "Four.", 1)]
    assert [entry.text for entry in Reader().texts(["eng"])][:2] == ["Five.", "Six."]
    with pytest.raises(InputError, match="several data sets"):
        read_pairs("eng")
    with pytest.raises(InputError, match="has no labels"):
        read_pairs("eng/test.csv")


@pytest.mark.parametrize(("subtask", "target"), [(1, "median"), (2, "disagreement")])
def test_comedi_gives_spans_votes_languages_and_lemmas(subtask, target):
    for seed, language in enumerate(("german", "english")):
        write_comedi(Path("dev", language), seed, subtask=subtask)
    pairs = read_pairs("dev")
    assert (len(pairs), pairs.target, set(pairs.groups)) == (336, target, {"english", "german"})
    assert all(
        span.text[span.start : span.end] == row.block for row in pairs.rows for span in row.texts
    )
    assert {len(votes) for votes in pairs.votes} == {3}
    assert len(read_pairs("dev/german/labels.tsv")) == 168
    assert len(read_pairs(write_comedi(Path("test/x"), 0, labels=False), labels=False)) == 168


def test_word_usage_graphs_have_no_quoting_and_give_labels():
    folder = Path("wug/data/bank")
    folder.mkdir(parents=True)
    (folder / "uses.csv").write_text(
        "lemma\tidentifier\tcontext\tindexes_target_token\n"
        'bank\tu1\t"A bank"\t3:7\nbank\tu2\tbank it\t0:4\nbank\tu3\tno bank\t3:7\n'
    )
    votes = [
        ("u1", "u2", "a", 1),
        ("u2", "u1", "b", 2),
        ("u1", "u2", "c", 4),
        ("u1", "u2", "d", 0),
        ("u1", "u3", "a", 3),
    ]
    header = ("identifier1", "identifier2", "annotator", "judgment")
    write_csv(folder / "judgments.csv", votes, header, delimiter="\t")
    assert read_pairs("wug", target="median").labels.tolist() == [2, 3]
    [row] = read_pairs("wug", target="disagreement").rows
    assert (row.label, row.texts[0].text) == (2, '"A bank"')


def test_both_forms_of_the_sts_benchmark():
    Path("sts-dev.csv").write_text(
        'main-news\tx\t2012\t0001\t2.500\t"Open, he said.\tIt is "shut".\n'
        "main-forum\tx\t2015\t0002\t5.000\tA, b, c.\tD.\tsource\tsource\n"
    )
    expected = [('"Open, he said.', 'It is "shut".', 2.5), ("A, b, c.", "D.", 5)]
    assert rows("sts-dev.csv") == rows(write_csv("stsb-en.csv", expected, None)) == expected


def test_sick():
    Path("SICK.txt").write_bytes(
        b"pair_ID\tsentence_A\tsentence_B\trelatedness_score\tentailment_judgment\r\n"
        b"4\tA boy runs\tA child runs\t4.5\tENTAILMENT\r\n"
    )
    assert rows("SICK.txt") == [("A boy runs", "A child runs", 4.5)]
    assert read_pairs("SICK.txt").rows[0].scale == (1, 5)
    assert len(list(Reader().texts(["SICK.txt"]))) == 2


def test_sts_input_and_gold_files():
    Path("sts").mkdir()
    Path("sts/STS.input.news.txt").write_text('a\tb\n"c\td\ne\tf\n')
    Path("sts/STS.gs.news.txt").write_text("\n3.5\n\n")
    assert rows("sts") == [('"c', "d", 3.5)]
    assert len(read_pairs("sts", labels=False)) == 3
    Path("sts/STS.gs.news.txt").write_text("1\n")
    with pytest.raises(InputError, match="line for line"):
        rows("sts")


def targets(path, **keywords):
    return [
        (*(span.text[span.start : span.end] for span in row.texts), row.label, row.block)
        for row in read_pairs(path, **keywords).rows
    ]


def test_wic_gives_its_targets_by_word_number_and_its_labels_by_line():
    Path("dev.data.txt").write_text(
        'run\tV\t1-0\tThey  ran home .\tRun the " tests " .\nbank\tN\t1-1\tA bank\tThe bank\n'
    )
    assert targets("dev.data.txt", labels=False)[0][:2] == ("ran", "Run")
    Path("dev.gold.txt").write_bytes(b"F\r\nT\r\n")
    assert targets("dev.data.txt") == [("ran", "Run", 0, "run"), ("bank", "bank", 1, "bank")]
    Path("dev.gold.txt").write_text("F\n")
    with pytest.raises(InputError, match="line for line"):
        read_pairs("dev.data.txt")
    Path("dev.data.txt").write_text("run\tV\t1-7\tThey ran\tRun\n")
    with pytest.raises(InputError, match="line 1: expected a lemma"):
        read_pairs("dev.data.txt")


def test_mcl_wic_gives_its_targets_by_offsets_and_its_labels_by_id():
    about = {"lemma": "ключ", "pos": "NOUN", "sentence1": "Вот ключ.", "start1": "4", "end1": "8"}
    others = [("a", "Ключи тут.", "0", "5"), ("b", "Бьёт ключом.", "5", "11")]
    names = ("id", "sentence2", "start2", "end2")
    data = [about | dict(zip(names, each, strict=True)) for each in others]
    Path("dev.ru-ru.data").write_text(json.dumps(data, indent=4, ensure_ascii=False))
    Path("dev.ru-ru.gold").write_text('[{"id": "b", "tag": "F"}, {"id": "a", "tag": "T"}]')
    assert targets("dev.ru-ru.data") == [
        ("ключ", "Ключи", 1, "ключ"),
        ("ключ", "ключом", 0, "ключ"),
    ]
