"""`distill`: the student follows its teacher, is scored honestly, and can be exported."""

import json
import shlex
from pathlib import Path

import labelled
import numpy as np
import pytest
from helpers import cli, write_csv

import embedcache
import trainers
from embedcache import CustomEncoder, InputError
from trainers import Scorer
from trainers.export.graph import Graph

OTHER_BAG = CustomEncoder(
    lambda texts: np.tanh(labelled.sum_of_words(texts) / 3), name="other", version="1", dim=24
)


def save(name, rows):
    return write_csv(name, map(dict.values, rows), list(rows[0]))


def bare(rows):
    return [{name: x for name, x in row.items() if name != "label"} for row in rows]


def teacher_of(rows, trainer="linear", **given):
    given["settings"] = {"holdout": 0} | given.get("settings", {})
    trainers.train(trainer, rows, model=labelled.BAG, encode_missing=True, out="teacher", **given)
    return Scorer.load("teacher", model=labelled.BAG)


def distilled(teacher, data, **given):
    report = trainers.distill(teacher, data, model=OTHER_BAG, out="student", **given)
    return report, Scorer.load("student", model=OTHER_BAG)


@pytest.mark.parametrize("task", ["class", "multilabel", "score"])
@pytest.mark.parametrize("rows", [labelled.texts, labelled.pairs])
def test_the_student_learns_the_teachers_outputs_from_unlabelled_rows(task, rows):
    settings = {"features": "cosine"} if rows is labelled.pairs else {}
    teacher = teacher_of(rows(60, 1, task), settings=settings)
    test = rows(90, 3, task)
    report, student = distilled(teacher, bare(rows(300, 2, task)), test=test)
    assert report["agreement"]["value"] > 0.85 and report["labelled"] == 0
    ours, theirs = (each.outputs(bare(test)) for each in (student, teacher))
    assert np.abs(ours - theirs).mean() < 0.2 * np.abs(theirs - theirs.mean(axis=0)).mean()
    metric = report["test"]["metric"]
    for part, scorer in ((report, student), (report["teacher"], teacher)):
        assert part["test"][metric] == trainers.evaluate(scorer, test)[metric]


def test_a_teachers_doubt_threshold_and_positive_class_carry_over():
    rows = labelled.pairs(120, 1)
    rows[::4] = [row | {"label": "no"} for row in rows[::4]]
    settings = {"features": "cosine", "positive": "no", "threshold": 0.8}
    teacher = teacher_of(rows, settings=settings)
    report, student = distilled(teacher, bare(labelled.pairs(300, 2)))
    assert (student.task.positive, student.threshold) == ("no", 0.8)
    new = bare(labelled.pairs(100, 3))
    assert np.abs(student.score(new) - teacher.score(new)).mean() < 0.04
    assert report["agreement"]["value"] > 0.85 and "dev" not in report


def test_a_teacher_that_gives_levels_has_a_student_that_does():
    rows = [row | {"label": int(row["label"]) // 2} for row in labelled.pairs(90, 1, "score")]
    teacher = teacher_of(rows, "ordinal", task="score", settings={"features": "cosine"})
    _, student = distilled(teacher, bare(labelled.pairs(300, 2)))
    ours, theirs = (each.score(bare(labelled.pairs(100, 3))) for each in (student, teacher))
    assert {*ours} == {0, 1, 2} and (ours == theirs).mean() > 0.8


def test_a_zero_shot_teacher_needs_no_label_at_all():
    names = {name: " ".join(words) for name, words in labelled.TOPICS.items()}
    teacher = teacher_of(None, classes=names)
    report, student = distilled(teacher, bare(labelled.texts(300, 2)), test=labelled.texts(90, 3))
    assert student.classes == list(names) and report["agreement"]["value"] > 0.9
    assert report["test"]["accuracy"] > report["teacher"]["test"]["accuracy"] - 0.05 > 0.7


def test_the_student_says_none_of_these_as_often_as_its_teacher():
    def traffic(count, seed):
        stray = [{"text": f"x{n} y{seed} z{n % 7}", "label": "none"} for n in range(count // 4)]
        return labelled.texts(count, seed) + stray

    teacher = teacher_of(labelled.texts(90, 1), other="none", coverage=0.8)
    report, student = distilled(teacher, bare(traffic(800, 2)), test=traffic(600, 3))
    ours, theirs = report["test"]["other"], report["teacher"]["test"]["other"]
    assert student.classes[-1] == report["other"] == "none" and ours["recall"] > 0.95
    assert ours["coverage"] == pytest.approx(theirs["coverage"], abs=0.06)
    assert ours["in_scope_accuracy"] > 0.95 * ours["coverage"]


def test_true_labels_overrule_the_teacher_and_blank_ones_are_filled_in():
    swap = {"billing": "delivery", "delivery": "returns", "returns": "billing"}
    teacher = teacher_of([row | {"label": swap[row["label"]]} for row in labelled.texts(30, 1)])
    rows = [
        row | {"label": ""} if n % 10 == 0 else row for n, row in enumerate(labelled.texts(400, 2))
    ]
    report, _ = distilled(teacher, save("rows.csv", rows))
    assert report["dev"]["accuracy"] > 0.85 and report["teacher"]["dev"]["accuracy"] < 0.5
    assert report["dev"]["n"] + report["labelled"] == 360
    assert report["agreement"]["value"] < 0.5 and report["agreement"]["n"] + report["pairs"] == 400


def test_no_row_that_the_teacher_saw_is_scored():
    taught, new = labelled.texts(300, 1), labelled.texts(150, 2)
    teacher = teacher_of(taught)
    report, student = distilled(teacher, [save("taught.csv", taught[:250]), save("new.csv", new)])
    held = json.loads(Path("student/held-out/dev.json").read_text())
    assert len(held) == report["agreement"]["n"] and all("new.csv" in x["place"] for x in held)
    with pytest.raises(InputError, match="all 50 rows of the data had a part in training"):
        trainers.evaluate(student, taught[250:])

    test = taught[250:] + new[:40]
    report, _ = distilled(teacher, bare(new), test=test, overwrite=True)
    counts = report["test"]["n"], report["teacher"]["test"]["n"], report["agreement"]["n"]
    assert counts == (40, 40, 40) and report["test"]["seen"] == 50 and report["pairs"] == 110


def test_the_teachers_own_rows_alone_give_no_agreement(caplog):
    report, _ = distilled(teacher_of(rows := labelled.texts(300, 1)), rows)
    assert not {"agreement", "dev"} & report.keys() and "Add unlabelled texts" in caplog.text


def test_a_file_with_a_text_a_line_keeps_its_commas():
    lines = [row["text"].replace(" ", ", ", 1) for row in labelled.texts(30, 2)]
    Path("texts.txt").write_text("\n".join(lines))
    report, _ = distilled(teacher_of(labelled.texts(30, 1)), "texts.txt")
    assert report["pairs"] == 30 and embedcache.Cache(model=OTHER_BAG).contains(lines).all()


def test_a_label_that_the_teacher_cannot_give_is_refused():
    rows = labelled.texts(30, 2)
    rows[4]["label"] = "refunds"
    with pytest.raises(InputError, match=r"rows.csv line 6: the label 'refunds' does not fit"):
        distilled(teacher_of(labelled.texts(30, 1)), save("rows.csv", rows))
    assert not Path("student").exists()


def test_labels_on_two_scales_are_refused():
    rows = labelled.pairs(80, 2, "score")
    shares = [row | {"label": row["label"] / 5} for row in rows[40:]]
    files = [save("stars.csv", rows[:40]), save("shares.csv", shares)]
    with pytest.raises(InputError, match=r"shares.csv line 2: .* If they share a scale"):
        distilled(teacher_of(labelled.pairs(60, 1, "score")), files)


def test_the_encoder_is_fine_tuned_only_where_a_head_falls_short(bert):
    teacher, rows = teacher_of(labelled.texts(90, 1)), bare(labelled.texts(500, 2))
    given = {"model": bert, "dim": 4, "settings": {"learning_rate": 3e-3}}
    head = trainers.distill(teacher, rows, out="head", min_agreement=0, **given)
    tuned = trainers.distill(teacher, rows, out="tuned", **given)
    assert [each["trainer"] for each in tuned["candidates"]][2:] == ["siamese"]
    assert len(head["candidates"]) == 2 and tuned["trainer"] == "siamese"
    assert tuned["agreement"]["value"] > max(0.9, head["agreement"]["value"] + 0.1)
    assert tuned["bytes"] > 1e5 and tuned["milliseconds"] > 0
    assert tuned["teacher"]["bytes"] is None and not list(Path().glob("*.checkpoint"))
    assert Graph(Scorer.load("tuned").opened).fine_tuned


def _spans(rows):
    return [row | {"span": "0:3"} for row in rows]


def _with(name, rows):
    return [row | {name: "ab"[n % 2]} for n, row in enumerate(rows)]


TEXTS, PAIRS = labelled.texts(40, 1), labelled.pairs(40, 1)
REFUSED = {
    "'words', 'characters' come from": ("kernel", TEXTS),
    "'overlap'": ("linear", PAIRS),
    "'direction'": ("linear --features cosine --directed", labelled.entailments(40, 1)),
    "it is 'forest'": ("forest --features vector", TEXTS),
    "the fields 'shop'": ("linear --field shop", _with("shop", TEXTS)),
    "each row's group": ("linear --group shop", _with("shop", TEXTS)),
    "target word": ("linear --pool span --span span", _spans(TEXTS)),
    "--long chunk": ("linear --long chunk", TEXTS),
    "orders a pair": ("siamese --set cross=true --set directed=false --set epochs=1", PAIRS),
    "come from the texts": ("auto --other none", TEXTS),
    "different tokenizers": ("auto --features vector", TEXTS),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_gives_the_command_that_makes_a_run_that_is_not_refused(reason, bert):
    words, rows = REFUSED[reason]
    data = save(
        "my rows.csv",
        [{key.replace("label", "answer"): x for key, x in row.items()} for row in rows],
    )
    model = ["--model", bert]
    if "tokenizers" in reason:
        for prompt in ("", "ban "):
            embedcache.build([row["text"] for row in rows], None, bert, prompt=prompt)
    given = ["--train", data, "--label", "answer", "--encode-missing", "--set", "holdout=0"]
    cli("train", *words.split(), *given, *model, "--out", "run")
    error = cli("bundle", "run", "--onnx", "--out", "onnx", code=2).err
    assert reason in error and not Path("onnx").exists()
    printed = cli(*shlex.split(error.split(": embedcache ")[1])).out
    assert "It learned from 40 rows, of which 40 had labels" in printed and "size, MB" in printed
    student = Scorer.load("run-small")
    assert Graph(student.opened).encoders and student.classes == Scorer.load("run").classes
    assert ("direction" in reason) <= ("delta" in student.opened.run.settings["features"])


def test_a_student_never_replaces_its_teacher(run, corpus, bert):
    for out in (run, run / "inner"):
        words = [run, corpus / "test.csv", "--model", bert, "--out", out, "--overwrite"]
        assert "choose a" in cli("distill", *words, code=2).err
