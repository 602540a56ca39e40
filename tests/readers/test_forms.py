"""A file gives the same rows as its clean twin, however it was saved."""

import csv
import gzip
import io
import json
from pathlib import Path

import openpyxl
import pytest
from helpers import cli, write_csv
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from embedcache import InputError
from embedcache.files import Output
from embedcache.readers import Reader, ReadOptions
from embedcache.tables import SUFFIXES, write_table
from trainers import read_pairs

ROWS = [
    ("1", "nan", "NA", 0.5),
    ("2", 'a "quoted", café; text', "two\nlines", 1.25),
    ("3", "null", " tab\there ", 3.0),
]
HEADER = ("id", "text_a", "text_b", "score")


def read(path, **options):
    pairs = read_pairs(path, Reader(ReadOptions(**options)), task="score")
    return [(row.id, *row.texts, row.label) for row in pairs.rows]


def texts(path, **options):
    return [entry.text for entry in Reader(ReadOptions(**options)).texts([path])]


words = st.text(st.sampled_from("ab,;| \t\n\"'=#\\"), max_size=8).map(lambda text: f"café x{text}")


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.lists(st.tuples(words, words, st.integers(-400, 400)), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    order=st.permutations(range(4)),
    header=st.sampled_from(
        [
            HEADER,
            (" ID", "Text A ", "TEXT-B", "Score"),
            ("Pair ID", "sentence1", "sentence2", "label"),
        ]
    ),
    above=st.sampled_from([[], [["Ratings, round 2"], []], [["Text", "", "", ""], [""] * 4]]),
    comma=st.booleans(),
    zipped=st.booleans(),
)
def test_any_delimited_form(
    rows, separator, encoding, newline, quoting, order, header, above, comma, zipped
):
    clean = [(str(number), a, b, score / 4) for number, (a, b, score) in enumerate(rows)]
    cells = [(*row[:3], str(row[3]).replace(".", "," if comma else ".")) for row in clean]
    table = [[row[column] for column in order] for row in (header, *cells)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerows([*above, *table[:2], [], [""] * 4, *table[2:]])
    data = text.getvalue().replace("\n", newline).encode(encoding)
    path = Path("data.csv.gz" if zipped else "data.csv")
    path.write_bytes(gzip.compress(data) if zipped else data)
    assert read(path) == clean


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_by_name_by_content_and_on_standard_input(suffix):
    write_table(
        Output(f"data{suffix}", overwrite=True),
        [dict(zip(HEADER, row, strict=True)) for row in ROWS],
    )
    data = Path(f"data{suffix}").read_bytes()
    Path("nameless").write_bytes(gzip.compress(data))
    assert read(f"data{suffix}") == read("nameless") == ROWS
    assert texts("nameless") == [text for row in ROWS for text in row[1:3]]
    assert cli("data", "stats", "-", "--json", stdin=data).json["label"]["max"] == 3


@pytest.mark.parametrize(
    "shape",
    [
        lambda records: {"version": 1, "data": records},
        lambda records: {name: [record[name] for record in records] for name in HEADER},
    ],
)
def test_json_shapes(shape):
    Path("data.json").write_text(
        json.dumps(shape([dict(zip(HEADER, r, strict=True)) for r in ROWS]), indent=1)
    )
    assert read("data.json") == ROWS


def test_plain_text_is_one_text_a_line_just_as_written():
    Path("data.txt").write_bytes('text\r\n\r\n "a, b"\tc \r\n[1] x\u2028y'.encode())
    assert texts("data.txt") == ["text", ' "a, b"\tc ', "[1] x\u2028y"]


def test_workbooks_sheets_titles_and_numbers():
    book = openpyxl.Workbook()
    book.active.append(["Notes on the task"])
    sheet = book.create_sheet("Rated")
    for row in (["Title"], [], HEADER, [7.0, "a_x000D_\nb", 2024, 1]):
        sheet.append(row)
    book.save("one.xlsx")
    assert read("one.xlsx") == [("7", "a\nb", "2024", 1.0)]
    book.copy_worksheet(sheet)
    book.save("two.xlsx")
    with pytest.raises(InputError, match="--sheet"):
        read("two.xlsx")
    assert read("two.xlsx", sheet="rated") == read("one.xlsx")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            b"text_a,text_b,score\na,b,1\nc,d,n/a\n",
            'a.csv line 3: score "n/a" is not a number',
        ),
        (
            "a.csv",
            b'text_a,text_b,score\n"a\nb",b,1\nc,,1\n',
            "a.csv line 4: the text in 'text_b' is empty",
        ),
        ("a.csv", b"text_a,text_b,score\na,b,1\nc,d,0,5\n", "a.csv line 3: it has 4 cells"),
        ("a.csv", b"text_a,text_b,score\na,b,1\nc,d,nan\n", 'a.csv line 3: score "nan"'),
        ("a.jsonl", b'{"a":"a","b":"b","score":1}\n{"a":null,"b":"d","score":1}', "a.jsonl line 2"),
        (
            "a.jsonl",
            b'{"a":"a","b":"b","score":1}\n{"a":"\\ud83d","b":"d","score":1}',
            "line 2: in 'a', character 0 is a lone",
        ),
        ("a.jsonl", b'{"a":"a","b":"b","score":1}\n{"a":', "a.jsonl line 2: this is not JSON"),
        (
            "a.csv",
            b"text_a,text_b,score\na,b,1\n" + b"x" * 1_000_001 + b",d,1",
            "line 3: in 'text_a', it has 1,000,001",
        ),
    ],
    ids=range(8),
)
def test_a_bad_row_is_named_or_skipped_and_listed(name, content, message):
    Path(name).write_bytes(content)
    assert message in cli("data", "stats", name, code=1).err
    report = cli("data", "stats", name, "--skip-bad-rows", "--json").json
    assert (report["pairs"], report["skipped"]) == (1, 1) and message in report["skipped_rows"][0]


@pytest.mark.parametrize(
    ("content", "flag"),
    [
        (b"text_a;text_b;score\na;b;1,250\n", "--decimal"),
        (b"one,two,three\na,b,1\n", "--text-a"),
        (b'text_a,text_b,score\n"a,b,1\nc,d,2\n', "--no-quoting"),
        ("text_a,text_b,score\né,ü,1\n".encode() + b"\xe9,b,1", "--encoding"),
        (b"text_a,text_b,score\n" + b"x" * 8_000_001, "longer than the limit"),
        (b"", "holds no rows"),
        (b"\x1f\x8b broken", "gzip"),
        (b"PK\x03\x04 broken", "not a readable workbook"),
        (b"PAR1 broken", "damaged"),
    ],
    ids=range(9),
)
def test_what_cannot_be_read_safely_names_its_remedy(content, flag):
    Path("a.csv").write_bytes(content)
    assert flag in cli("data", "stats", "a.csv", "--skip-bad-rows", code=1).err


def test_flags_settle_it():
    Path("a.csv").write_text("1,250;b;a\n2,000;d;c\n")
    flags = {"no_header": True, "text_a": "3", "text_b": "2", "label": "1", "separator": ";"}
    assert read("a.csv", decimal=",", **flags) == [(None, "a", "b", 1.25), (None, "c", "d", 2)]
    assert read("a.csv", decimal=".", **flags)[0][3] == 1250


@pytest.mark.parametrize(
    ("target", "labels"),
    [("mean", [7 / 3, 3.5, 2]), ("median", [2, 3.5, 2]), ("disagreement", [2, 1])],
)
def test_raters_columns_become_labels(target, labels, caplog):
    rows = [("a", "b", 1, 2, 4), ("c", "d", 3, "?", "4,0"), ("e", "f", "", "0.0", 2)]
    write_csv("a.csv", rows, ("text_a", "text_b", "R1", "R2", "R3"))
    reader = Reader(ReadOptions(raters=("r1", "R2", "5"), abstain=("?", "0")))
    assert read_pairs("a.csv", reader, target).labels == pytest.approx(labels)
    assert ("a.csv line 4" in caplog.text) == (target == "disagreement")


def test_bad_input_loses_nothing_that_came_before(bert, monkeypatch):
    monkeypatch.setattr("embedcache.lookup.CHUNK_TEXTS", 400)
    Path("a.jsonl").write_text("".join(f'"text {n}"\n' for n in range(1200)) + "null\n")
    assert "a.jsonl line 1201" in cli("build", "a.jsonl", "--model", bert, code=1).err
    assert (
        cli("build", "a.jsonl", "--model", bert, "--skip-bad-rows", "--json").json["cached"] == 1200
    )


def test_raters_and_numbered_columns_are_never_taken_for_texts_or_headers():
    rows = [("x", "y", 5, 1, 1), ("p", "q", 1, 2, 3)]
    write_csv("a.csv", rows, ("Message", "Match", "A", "B", "C"))
    with pytest.raises(InputError, match="--text-a"):
        read("a.csv", raters=("A", "B", "C"))
    assert len(read("a.csv", text_a="1", text_b="2", raters=("3", "4", "5"))) == 2


def test_quotes_that_open_and_close_on_different_rows_of_a_tsv_join_nothing():
    Path("a.tsv").write_text('text_a\ttext_b\tscore\n"Go.\tx\t1\nNow.\ty\t2\nPlease."\tz\t3\n')
    assert [row[1] for row in read("a.tsv")] == ['"Go.', "Now.", 'Please."']


@pytest.mark.parametrize("cells", [("A", "B"), ("Text", "B")])
def test_a_full_row_of_data_that_resembles_a_header_is_none(cells):
    rows = [("p", "q", "C", "C", ""), ("r", "s", *cells, "a note"), ("t", "u", "B", "B", "")]
    write_csv("a.csv", rows, ("Frage", "Antwort", "Gruppe", "Schicht", ""))
    assert "--text-a" in cli("data", "stats", "a.csv", code=1).err
    assert texts("a.csv", text_a="1", text_b="2") == list("pqrstu")


def test_one_source_or_column_needs_no_list():
    write_csv("a.csv", [("p", "q")], ("mine", "theirs"))
    assert [entry.text for entry in Reader(ReadOptions(column="mine")).texts("a.csv")] == ["p"]


def test_the_headers_row_can_be_named():
    Path("a.csv").write_text("Round,2,by,us\n\nFrage,Antwort,x,y\np,q,1,2\n")
    flags = {"text_a": "1", "text_b": "2", "label": "y"}
    assert read("a.csv", header_row=3, **flags) == [(None, "p", "q", 2)]
    for row in (2, 9):
        with pytest.raises(InputError, match=f"row {row} is empty"):
            read("a.csv", header_row=row, **flags)


def test_lists_of_raters_and_abstentions_may_repeat_or_hold_commas():
    write_csv("a.csv", [("p", "q", 1, "?", "n/a", 4)], ("text_a", "text_b", *"wxyz"))
    stats = ["data", "stats", "a.csv", "--abstain", "?,n/a", "--raters", "w,x", "--raters"]
    assert cli(*stats, "y,z", "--json").json["label"]["mean"] == 2.5
    assert "twice" in cli(*stats, "w", code=2).err
    assert "both texts" in cli(*stats, "z", "--text-a", "1", "--text-b", "text_a", code=2).err
