"""Flags come first, the header decides the rest, and what is written reads back."""

import gzip
import json
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pytest
from helpers import cli

from embedcache import InputError, UsageError
from embedcache.commands.flags import table
from embedcache.files import Output
from embedcache.readers import Reader, ReadOptions
from embedcache.tables import write_table, write_tables
from trainers import read_pairs


def read(name, content=None, labels=True, **options):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    pairs = read_pairs(name, Reader(ReadOptions(**options)), labels=labels)
    return [(*row.texts, row.label) for row in pairs.rows]


def test_a_layout_yields_to_flags_and_content():
    flags = {"no_header": True, "text_a": "3", "text_b": "4", "label": "2"}
    assert read("STS.input.a.txt", "t#1\t4.500\ta\tb\n", **flags) == [("a", "b", 4.5)]
    Path("STS.gs.b.txt").write_text("3\n")
    assert read("STS.input.b.txt", "a\tb\n", text_a="2", text_b="1") == [("b", "a", 3)]


def test_build_and_train_read_a_tabbed_txt_alike():
    mrpc = 'Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\t"Go."\tLeave.\n'
    assert read("a.txt", mrpc) == [('"Go."', "Leave.", 1)]
    assert [entry.text for entry in Reader().texts("a.txt")] == ['"Go."', "Leave."]
    Path("a.txt").write_text("mine\ttheirs\np\tq\n")
    with pytest.raises(InputError, match="--input-format text"):
        list(Reader().texts("a.txt"))


def test_a_ragged_row_among_bare_quotes_is_the_one_blamed():
    rows = (
        'label\ttext_a\ttext_b\n1\t"Go," she said.\tb\n0\tc\td\n0\te\tf\tg\n1\t"Ok," he said.\th\n'
    )
    with pytest.raises(InputError, match="line 4: it has 4 cells"):
        read("a.tsv", rows)
    assert [row[0] for row in read("a.tsv", skip_bad_rows=True)] == [
        '"Go," she said.',
        "c",
        '"Ok," he said.',
    ]


@pytest.mark.parametrize("other", ["", "a,b,1\n", "a, b, 1\n"])
def test_only_the_header_decides_about_spaces(other):
    assert read("a.csv", "text_a,text_b,score\nstop, go, 1\n" + other)[0][1] == " go"
    assert read("a.csv", "text_a, text_b, score\nstop, go, 1\n" + other)[0][1] == "go"


def test_true_and_false_are_labels_but_not_on_a_wider_scale():
    rows = "a,b,label\np,q,F\np,q,T\np,q,FALSE\np,q, yes\n"
    assert [row[2] for row in read("a.csv", rows)] == [0, 1, 0, 1]
    with pytest.raises(InputError, match='"F" is not a number'):
        read("a.csv", rows + "p,q,4\n")


@pytest.mark.parametrize("row", ["p,q,\n", "p,,1\n", "p,q,1,2\n"])
@pytest.mark.parametrize("count", [2, 50])
def test_skipping_is_advised_only_if_it_leaves_a_row(row, count):
    with pytest.raises(InputError, match="line 2") as caught:
        read("a.csv", "a,b,label\n" + row * count)
    assert "--skip" not in str(caught.value)
    with pytest.raises(InputError, match=r"line 2.*--skip-bad-rows"):
        read("a.csv", "a,b,label\n" + row + "p,q,1\n")


@pytest.mark.parametrize(
    "offsets",
    [{"start1": 0, "end1": 4, "start2": 3, "end2": 7}, {"ranges1": "0-4", "ranges2": "3-7"}],
)
def test_word_in_context_offsets(offsets):
    row = json.dumps({"sentence1": "bank it", "sentence2": "My bank", "label": 0} | offsets)
    assert [(x.start, x.end) for x in read("a.jsonl", row)[0][:2]] == [(0, 4), (3, 7)]
    assert read("a.jsonl", span="none") == [("bank it", "My bank", 0)]


ROW = {"text_a": "p", "text_b": "q", "score": 4}


@pytest.mark.parametrize(
    "document",
    [
        {"11": ROW},
        {"data": {"11": ROW}},
        {name: {"0": cell} for name, cell in ROW.items()},
        {"columns": [*ROW], "index": [0], "data": [[*ROW.values()]]},
        [[*ROW], [*ROW.values()]],
        {"data": [ROW]},
        {"pairs": [[*ROW.values()]]},
    ],
)
def test_json_shapes(document):
    assert read("a.json", json.dumps(document)) == [("p", "q", 4)]


def test_nested_fields_have_dotted_names():
    rows = json.dumps([{"a": "p", "b": "q", "labels": {"label": 4.2}}])
    assert read("a.json", rows, label="labels.label") == [("p", "q", 4.2)]


@pytest.mark.parametrize("ids", ["u1\tu2", "101\t102"])
def test_a_graph_with_other_files_and_system_ids(ids):
    Path("g/data/bank").mkdir(parents=True)
    Path("g/annotators.csv").write_text("annotator\na\n")
    Path("g/data/bank/uses.csv").write_text(
        "identifier\tcontext\tidentifier_system\nu1\tp\t101\nu2\tq\t102\n"
    )
    Path("g/data/bank/judgments.csv").write_text(
        f"identifier1\tidentifier2\tannotator\tjudgment\n{ids}\ta\t1\n{ids}\tb\t2\n"
    )
    assert read("g") == [("p", "q", 1.5)]


@pytest.mark.parametrize("names", ["score,label", "score,score"])
def test_two_label_columns_matter_only_when_labels_are_asked_for(names):
    with pytest.raises(InputError, match="--label"):
        read("a.csv", f"a,b,{names}\np,q,1,2\n")
    assert read("a.csv", labels=False) == read("a.csv", labels=None) == [("p", "q", None)]


@pytest.mark.parametrize(
    ("text", "encoding"), [("Привет, как дела", "cp1251"), ("今日は晴れです", "shift_jis")]
)
def test_other_encodings_need_the_flag(text, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read("a.tsv", f"a\tb\tscore\n{text}\t{text}\t1\n".encode(encoding))
    assert read("a.tsv", encoding=encoding) == [(text, text, 1)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_an_accent_far_into_a_file(encoding):
    rows = "a,b,score\n" + f"{'word ' * 9999},q,1\n" * 30 + "café noir,q,1\n"
    assert read("a.csv", rows.encode(encoding))[-1][0] == "café noir"


def test_what_is_written_reads_back():
    write_table(Output("a.csv", overwrite=True), [ROW | {"text_a": "a\r=1+1"}])
    assert read("a.csv") == [("a\n=1+1", "q", 4)]
    write_tables(
        {Output("a.tsv", overwrite=True): [ROW | {"text_a": '"a"'}]}, ReadOptions(no_quoting=True)
    )
    assert read("a.tsv", no_quoting=True) == [('"a"', "q", 4)]
    write_table(
        Output("a.xlsx", overwrite=True), [ROW | {"text_a": "a\uffff", "id": 1234567890123456789}]
    )
    [row] = read_pairs("a.xlsx").rows
    assert (row.texts[0], row.id) == ("a\uffff", "1234567890123456789")


@pytest.mark.parametrize(("rows", "columns"), [(1_048_576, 1), (1, 16_385)])
def test_a_table_too_large_for_excel_is_refused(rows, columns):
    with pytest.raises(UsageError, match="a sheet holds"):
        write_table(
            Output("a.xlsx", overwrite=True), [dict.fromkeys(map(str, range(columns)), 0)] * rows
        )
    assert not Path("a.xlsx").exists()


def test_a_full_disk_gives_one_message_and_no_workbook():
    Path("a.csv").write_text("a,b,score\n" + "".join(f"p{n},q{n},{n % 2}\n" for n in range(2000)))
    done = subprocess.run(
        [sys.executable, "-m", "embedcache", "data", "merge", "a.csv", "--out", "a.xlsx"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
        capture_output=True,
        text=True,
    )
    assert "free space" in done.stderr and "Traceback" not in done.stderr
    assert not list(Path().glob("*a.xlsx"))


def test_formatting_out_to_the_last_column_adds_no_cells():
    book = openpyxl.Workbook()
    for number, row in enumerate([[*ROW], [*ROW.values()]], 1):
        book.active.append(row)
        book.active[f"XFD{number}"].number_format = "0.0"
    book.save("a.xlsx")
    assert read_pairs("a.xlsx").rows[0].cells == ROW


def test_files_that_inflate_are_refused(monkeypatch):
    monkeypatch.setattr("embedcache.tables.streams.MAX_WHOLE_BYTES", 1000)
    with zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b"x" * 33_000_000)
    for name, content in {
        "a.xlsx": None,
        "a.json.gz": gzip.compress(b"[" + b" " * 2000),
        "a.xlsx.gz": gzip.compress(b"PK\x03\x04" + b" " * 2000),
        "a.csv.gz": gzip.compress(b'a,b\n"' + b"\n" * 200_000 + b'x",y'),
    }.items():
        with pytest.raises(InputError, match="limit"):
            read(name, content)


def test_terminal_codes_are_escaped_and_long_cells_shortened():
    Path("a.csv").write_text("a,b,score,group\np,q,1,\x1b]0;x\x07\np,r,\x1b[2J\x1bc,g\np,s,2,g\n")
    done = cli("data", "stats", "a.csv", "--skip-bad-rows")
    assert r"\x1b[2J" in done.err and "\x1b" not in done.out + done.err
    assert len(table(["a", "b"], [["x" * 100_000, "y"]] + [["p", "q"]] * 9)) < 3000


@pytest.mark.parametrize("text", ["½", "€5", "“a”", "😀😀😀"])
def test_utf8_is_never_taken_for_another_encoding(text):
    Path("a.txt").write_text(text + "\n", "utf-8")
    assert [entry.text for entry in Reader().texts("a.txt")] == [text]
    with pytest.raises(InputError, match="--encoding"):
        read("a.csv", f"a,b,score\n{text},q,1\n".encode() + b"caf\xe9 noir,q,1\n")
