"""Rows with more than a text: further texts, numbers and categories."""

import pickle
import random
from pathlib import Path

import labelled
import numpy as np
import pandas as pd
import pytest
from helpers import WORDS, cli, read_csv

import trainers
from embedcache import InputError, UsageError
from embedcache.tables import Row
from trainers import Scorer
from trainers.data.fields import infer_fields
from trainers.estimators import Classifier

FIELDS = ["body", "age", "shop"]
GIVEN = {"model": labelled.BAG, "encode_missing": True, "settings": {"holdout": 0}}


def rows(count, seed):
    """The title, the body, the age and the shop each have a quarter of the say."""
    rng, found = random.Random(seed), []
    for number in range(count):
        says = [rng.random() < 0.5 for _ in range(4)]
        title, body = (
            " ".join([WORDS[2 * n + says[n]], *rng.sample(WORDS[9:], 2), f"{seed}-{number}"])
            for n in (0, 1)
        )
        row = {"text": title, "body": body, "age": rng.randrange(20) + 40 * says[2]}
        row["shop"] = f"shop-{2 * rng.randrange(6) + says[3]}"
        row |= {name: None for name in FIELDS if rng.random() < 0.04}
        found.append(row | {"label": "yes" if sum(says) + rng.random() > 2.5 else "no"})
    return found


TRAIN, TEST = rows(400, 1), rows(300, 2)


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    trainers.train("linear", TRAIN, fields=FIELDS, out=folder / "run", shards=folder / "s", **GIVEN)
    return Scorer.load(folder / "run", model=labelled.BAG)


@pytest.mark.parametrize("trainer", ["linear", "kernel", "forest", "mlp", "auto"])
def test_fields_beat_the_text_alone(trainer):
    alone = trainers.train("linear", TRAIN, test=TEST, **GIVEN)["test"]["auc"]
    report = trainers.train(trainer, TRAIN, test=TEST, fields=FIELDS, **GIVEN)
    assert report["fields"] == {"body": "text", "age": "number", "shop": "category"}
    assert report["test"]["auc"] > 0.83 and alone < 0.75
    again = trainers.evaluate(report["run"], TEST, model=labelled.BAG)
    assert again["auc"] == pytest.approx(report["test"]["auc"])


@pytest.mark.parametrize("left_out", FIELDS)
def test_each_kind_of_field_counts(scorer, left_out):
    blanked = [row | {left_out: None} for row in TEST]
    assert trainers.evaluate(scorer, blanked)["auc"] < trainers.evaluate(scorer, TEST)["auc"] - 0.03


def test_a_row_scores_the_same_alone_in_any_form_and_after_pickling(scorer):
    scores, frame = scorer.score(TEST), pd.DataFrame(TEST)
    assert np.allclose([scorer.score([row])[0] for row in TEST[:40]], scores[:40], atol=1e-5)
    assert np.allclose(pickle.loads(pickle.dumps(scorer)).score(frame.iloc[:, ::-1]), scores)
    renamed = frame.rename(columns={"age": "years"})
    assert np.allclose(scorer.score(renamed, fields=["body", "years", "shop"]), scores)


def test_an_unseen_category_and_a_wild_number_give_a_usual_score(scorer):
    row = TEST[0] | {"age": 59}
    usual, wild, unseen = scorer.score([row, row | {"age": 1e30}, row | {"shop": "new"}])
    assert wild == pytest.approx(usual) and 0 < unseen < 1


def test_a_missing_column_or_a_wrong_number_is_one_error(scorer):
    with pytest.raises(InputError, match="no column is named 'age'"):
        scorer.score(pd.DataFrame(TEST).drop(columns="age"))
    with pytest.raises(InputError, match="reads the fields 'body', 'age', 'shop'; give a table"):
        scorer.score(["a text"])
    with pytest.raises(InputError, match=r"row 1: the field 'age' holds numbers, and 'old'"):
        scorer.score([TEST[0], TEST[1] | {"age": "old"}])


def test_predictions_are_scored_against_rows_with_fields(scorer):
    found = trainers.evaluate(scorer.probabilities(TEST), TEST, fields=FIELDS)
    assert found["auc"] == pytest.approx(trainers.evaluate(scorer, TEST)["auc"])


def test_training_rows_are_known_again_in_a_file(scorer):
    pd.DataFrame(TRAIN[:50] + TEST).to_csv("mixed.csv")
    assert trainers.evaluate(scorer, "mixed.csv")["seen"] == 50


def test_a_category_for_each_row_gives_no_score_away():
    noise = [row | {"shop": f"id{n}", "text": f"t{n}"} for n, row in enumerate(TRAIN)]
    report = trainers.train(
        "linear", noise, fields="shop", metric="auc", **GIVEN | {"settings": {}}
    )
    assert report["dev"]["interval_low"] < 0.5 < report["dev"]["interval_high"]


@pytest.mark.parametrize(
    ("cells", "kind", "first"),
    [
        (["1,5", "2", "NA", None], "number", 1.5),
        (["1,200.5", "3"], "number", 1200.5),
        (["1970-01-02", "2024-05-01 10:00"], "number", 86400),
        (["2", "4", "XL", "2", "4", "XL"], "category", None),
        (["New York", "Oslo", "Oslo", "New York"], "category", None),
        (["It broke", "Love it", "很好"], "text", "It broke"),
    ],
)
def test_a_column_has_the_kind_that_its_cells_show(cells, kind, first):
    found = [Row(("a",), "here", fields={"x": cell}) for cell in cells]
    [field] = infer_fields(found, "." if "1,200.5" in cells else None)
    assert field.kind == kind and first in (None, field.value(cells[0], "here"))


def test_what_cannot_read_fields_says_so(run):
    with pytest.raises(UsageError, match="siamese reads only the texts"):
        trainers.train("siamese", TRAIN, fields=FIELDS)
    with pytest.raises(InputError, match="reads no fields"):
        Scorer.load(run).score([{"text_a": "a", "text_b": "b", "age": 1}], fields="age")


def test_an_estimator_takes_fields_by_name_or_position(scorer):
    X, y = pd.DataFrame(TRAIN).drop(columns="label"), [row["label"] for row in TRAIN]
    test = pd.DataFrame(TEST).drop(columns="label")
    named = Classifier(model=labelled.BAG, fields=FIELDS).fit(X, y)
    placed = Classifier(model=labelled.BAG, fields=[1, 2, 3]).fit(X.to_numpy(), y)
    assert np.allclose(named.predict_proba(test)[:, 1], scorer.score(TEST), atol=1e-4)
    assert np.allclose(placed.predict_proba(test.to_numpy()), named.predict_proba(test))


def test_the_commands_take_fields_and_the_hint_to_build_works(bert):
    pd.DataFrame([TRAIN[0] | {"text": ""}, *TRAIN[1:80]]).to_csv("a.csv", index=False)
    flags = [word for name in FIELDS for word in ("--field", name)]
    cli("build", "a.csv", "--model", bert, "--skip-bad-rows")
    hint = cli("train", "linear", "--train", "a.csv", *flags, code=1).err.split("run: embedcache ")
    cli(*hint[1].split())
    cli("tune", "linear", "--train", "a.csv", *flags, "--try", "penalty=1,10", "--out", "run")
    cli("predict", "run", "a.csv", "--out", "b.csv")
    assert len(read_csv(Path("b.csv"))) == 80
    compared = cli("compare", "--train", "a.csv", *flags, "--model", bert, "--out", "c", "--json")
    assert [row["trainer"] for row in compared.json["results"]] == ["linear"]
    assert cli("data", "review", "a.csv", *flags, "--out", "r.csv", "--json").json["labelled"] == 80
    assert (
        cli("data", "review", "a.csv", "--run", "run", "--out", "s.csv", "--json").json["labelled"]
        == 80
    )


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,200.50", "-$3", "$0"], [1200.5, -3, 0]),
        (["1.200,50 \N{EURO SIGN}", "3,5\xa0\N{EURO SIGN}"], [1200.5, 3.5]),
        (["1\xa0684,87", "2"], [1684.87, 2]),
        (["45%", "7.5 %", 0.2], [0.45, 0.075, 0.2]),
        (["True", "FALSE", True, "0"], [1, 0, 1, 0]),
    ],
)
def test_prices_percentages_and_booleans_are_numbers(cells, values):
    [field] = infer_fields([Row(("a",), "here", fields={"x": cell}) for cell in cells], None)
    assert [field.value(cell, "here") for cell in cells] == values


def test_one_field_shows_the_decimal_mark_of_another():
    _, count = infer_fields([Row(("a",), "here", fields={"price": "9,50", "n": "1.934"})], None)
    assert count.value("1.934", "here") == 1934


def test_doubtful_commas_and_dates_are_not_guessed_at():
    with pytest.raises(InputError, match="--decimal"):
        infer_fields([Row(("a",), "here", fields={"x": x}) for x in ("$1,200", "$3")], None)
    with pytest.raises(InputError, match="here: cannot tell the day from the month"):
        field_of("03/04/2024")


def field_of(*cells):
    return infer_fields([Row(("a",), "here", fields={"x": cell}) for cell in cells], None)[0]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["03/04/2024", "25/12/2023"], "2024-04-03"),
        (["3/4/24 1:05 PM", "12/25/23", "2024-01-01"], "2024-03-04 13:05"),
        (["03.04.2024 17:30:02", "NA"], "2024-04-03 17:30:02"),
        (["March 4, 2024", "5-Jan-23", "2024/02/01"], "2024-03-04"),
    ],
)
def test_a_column_shows_how_its_dates_are_written(cells, first):
    field = field_of(*cells)
    assert field.value(cells[0], "here") == pd.Timestamp(first, tz="UTC").timestamp()
    assert field.value(first, "here") == field.value(cells[0], "here")
    assert field_of("1.2.10", "1.3.11").kind == "category"


@pytest.mark.parametrize(
    ("cells", "held"),
    [
        (["2024-01-05", "2024-02-01", "45321"], "dates"),
        (["2024-01-05", "2024-02-01", 1704412800000], "dates"),
        (["2024-01-05", "2024-02-01", "20240301"], "dates"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "dates with the day first"),
        ([45321, 45322, "2024-02-01"], "numbers"),
    ],
)
def test_dates_and_plain_numbers_never_mix(cells, held):
    with pytest.raises(InputError, match=f"holds {held}, and '{cells[-1]}' is not one"):
        field_of(*cells).value(cells[-1], "here")


def test_a_run_remembers_the_order_of_its_dates():
    table = [
        row | {"day": f"{n % 28 + 1}/{n % 2 + 5 * (row['label'] == 'no') + 1}/2024"}
        for n, row in enumerate(TRAIN[:60])
    ]
    run = trainers.train("linear", table, fields="day", **GIVEN)["run"]
    days = [TEST[0] | {"day": day} for day in ("01/07/2024", "2024-07-01", "2024-01-07")]
    local, july, january = Scorer.load(run, model=labelled.BAG).score(days)
    assert local == pytest.approx(july) and january > july + 0.3


def test_typed_columns_score_and_are_known_again_in_every_format():
    frame = pd.DataFrame(TRAIN[:40]).assign(
        flag=[n % 3 == 0 for n in range(40)],
        either=[True, False, "maybe", None] * 10,
        day=pd.to_datetime(["2024-01-05", "2024-07-11", None, "2023-02-01"] * 10),
        count=pd.array([1, None, 3, 4] * 10, "Int64"),
        shop=lambda x: x.shop.astype("category"),
    )
    fields = ["flag", "either", "day", "count", "shop"]
    run = trainers.train("linear", frame, fields=fields, **GIVEN)["run"]
    scorer = Scorer.load(run, model=labelled.BAG)
    frame.to_csv("a.csv"), frame.to_json("a.json", orient="records", date_format="iso")
    for name in ("a.csv", "a.json"):
        assert np.allclose(scorer.score(name, fields=fields[::-1]), scorer.score(frame))
        with pytest.raises(InputError, match="all 40 rows"):
            trainers.evaluate(scorer, name, fields=fields[::-1])


def test_a_later_file_may_have_another_decimal_mark(scorer):
    def score(age, **flags):
        return scorer.score([TEST[0] | {"age": age}], **flags)[0]

    assert score("1,250", decimal=",") == score("1,25") == score(1.25) != score("1,250")


def test_rows_with_one_text_and_other_fields_are_no_duplicates():
    table = [{"text": "t", "a": a, "b": b, "label": "x"} for a, b in ((1, 0), (0, 1), (1.0, "0"))]
    assert trainers.leaks(table[:1], table[1:], fields=["a", "b"]) == [(0, 1)]
    merged = trainers.merge([table], fields=["a", "b"])
    assert [(row.cells["a"], row.cells["b"]) for row in merged.rows] == [(1, 0), (0, 1)]


def test_rows_without_a_text_are_spread_over_the_folds():
    folds = trainers.folds(
        [row | {"text": ""} for row in TRAIN[:20]] + TRAIN[20:200], fields=FIELDS
    )
    assert len({*folds[:20]}) > 2
