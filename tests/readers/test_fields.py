"""`--field` names more columns of the same row."""

from pathlib import Path

import pytest
from helpers import cli

from embedcache import InputError, UsageError
from trainers import read_pairs


@pytest.fixture(autouse=True)
def reviews():
    Path("a.csv").write_text("text,content,rating,label\ngood,long,5,yes\nbad, ,,no\n")


def test_fields_come_in_the_order_given_and_are_not_taken_for_the_text_or_the_label():
    rows = read_pairs("a.csv", fields=["Rating", 2]).rows
    assert [(*row.texts, row.label, row.fields) for row in rows] == [
        ("good", "yes", {"rating": "5", "content": "long"}),
        ("bad", "no", {"rating": None, "content": None}),
    ]
    cli("data", "stats", "a.csv", "--field", "rating", "--field", "content")


def test_a_table_in_memory_keeps_its_values():
    table = {"text": ["a", "b"], "label": ["x", "y"], "age": [0, float("nan")]}
    assert [row.fields["age"] for row in read_pairs(table, fields="age").rows] == [0, None]


def test_a_missing_field_is_named_with_the_columns():
    with pytest.raises(InputError, match=r"no column is named 'age' .*'rating'.*--field"):
        read_pairs("a.csv", fields="age")


@pytest.mark.parametrize(
    "flags",
    [
        {"text": "content", "label": "label"},
        {"text": "text", "label": "content"},
        {"text": "text", "raters": ["content", "rating"]},
        {"text": "text", "votes": "content"},
    ],
)
def test_a_field_has_no_other_role(flags):
    with pytest.raises(UsageError, match=r"'content' is read as .* already"):
        read_pairs("a.csv", fields="content", **flags)
