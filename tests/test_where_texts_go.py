"""A marker is planted in every text, and may end up only where docs/privacy.md says.

A new command must be added to `COMMANDS`, and a new trainer is covered as it is added.
"""

import gzip
import json
import logging
import pickle
import shutil
import zipfile
from fnmatch import fnmatch
from pathlib import Path

import httpx
import labelled
import numpy as np
import pytest
from helpers import ROOT, cli, write_csv
from servers import in_thread
from tokenizers import Tokenizer

import embedcache
import trainers
from embedcache.commands import main
from embedcache.service.routes import ROUTES
from embedcache.service.runs import ServedRun
from trainers import Scorer
from trainers.commands.data import data
from trainers.models import TRAINERS

MARKER = "zq4111111111111111"
# Shards that keep texts, held-out rows, reports, and outputs that give the user's rows back.
ALLOWED = ("data/*", "shards/*.h5", "*/held-out/*.json", "*.html", "*/report.json", "rows/*")
RUN = "--train data/train.csv --test data/test.csv --features cosine,overlap --set holdout=0.2"
COMMANDS = {
    "build": "data/train.csv data/test.csv --model {bert}",
    "word-vectors": "word2vec data/train.csv --out rows/words --dim 8 --epochs 1",
    "info": "",
    "verify": "--covers data/test.csv",
    "compact": "",
    "train": f"linear {RUN} --out run",
    "tune": f"linear {RUN} --try penalty=1,2 --cv 2 --out tuned",
    "compare": "--model {bert} --train data/train.csv --cv 2 --trainer cosine --out compared",
    "runs": ".",
    "report": "run tuned --out report.html",
    "predict": "run data/test.csv --out rows/predictions.csv",
    "evaluate": "run data/test.csv",
    "bundle": "run --out bundle",
    "distill": "run data/train.csv --test data/test.csv --model {bert} --out student",
    "data stats": "data/train.csv",
    "data split": "data/train.csv --out rows/parts",
    "data merge": "data/train.csv data/test.csv --out rows/merged.csv",
    "data leaks": "--train data/train.csv --test data/train.csv",
    "data raters": "data/votes.csv --raters x,y --out rows/labels.csv",
    "data review": "data/train.csv --out rows/review.csv",
    "index": "",
    "export": "data/test.csv --out rows/vectors.npy",
    "merge": "shards --shards rows/merged",
    "prune": "--keep data/train.csv --yes",
    "remove": "data/train.csv",
}
PRINT_ROWS = {"search": "ban", "duplicates": "data/train.csv"}


def marked(rows):
    return [
        {k: f"{x} {MARKER}" if k.startswith("text") else x for k, x in row.items()} for row in rows
    ]


def holds_marker(content):
    return any(
        MARKER.encode(encoding) in content for encoding in ("utf-8", "utf-16-le", "utf-32-le")
    )


def leaks(allowed=ALLOWED):
    found = []
    for path in [path for path in Path().rglob("*") if path.is_file()]:
        content = path.read_bytes()
        if zipfile.is_zipfile(path):
            content = b"".join(map((archive := zipfile.ZipFile(path)).read, archive.namelist()))
        elif path.suffix == ".gz":
            content = gzip.decompress(content)
        if holds_marker(content) and not any(fnmatch(path.as_posix(), each) for each in allowed):
            found.append(path.as_posix())
    return found


def save(name, rows):
    return write_csv(name, map(dict.values, rows), list(rows[0]))


def test_every_command(bert, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("user").absolute()))
    groups = {f"data {name}" for name in data.commands}
    assert {*main.COMMANDS, *groups} - {"data", "serve"} == {*COMMANDS, *PRINT_ROWS}
    rows = marked(labelled.pairs(40, 1, "score"))
    save("data/train.csv", rows), save("data/test.csv", marked(labelled.pairs(12, 2, "score")))
    save("data/votes.csv", [row | {"x": n % 3, "y": n % 4} for n, row in enumerate(rows)])
    for name, words in COMMANDS.items():
        result = cli(*name.split(), *words.format(bert=bert).split())
        assert MARKER not in result.out + result.err, name
        for verb, flags in PRINT_ROWS.items() if name == "index" else ():
            assert MARKER not in cli(verb, *flags.split()).err
    assert not leaks() and "run/held-out/dev.json" in leaks(allowed=())


@pytest.mark.parametrize("trainer", TRAINERS)
def test_no_bundle_pickle_or_log_of_any_trainer(trainer, bert, corpus, caplog):
    caplog.set_level(logging.DEBUG)
    single = trainer in ("kernel", "auto")  # These then keep words and characters.
    rows = marked(labelled.texts(12, 1) if single else labelled.pairs(12, 1, "score"))
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    model = corpus / "words" if "lstm" in trainer else bert
    given = {"model": model, "encode_missing": True, "settings": {"holdout": 0.3}}
    report = trainers.train(trainer, columns, out="run", **given)
    trainers.bundle("run", "bundle")
    Path("scorer.pickle").write_bytes(pickle.dumps(Scorer.load("run")))
    assert not leaks() and MARKER not in json.dumps(report) + caplog.text


def test_no_description_neighbour_or_variant_outlasts_its_use(bert, caplog):
    caplog.set_level("INFO")
    save("data/train.csv", marked(labelled.texts(30, 1)))
    save("data/classes.csv", [{"name": x, "description": f"{x} {MARKER}"} for x in labelled.TOPICS])
    given = "--classes", "data/classes.csv", "--model", bert, "--encode-missing"
    cli("train", "auto", "--train", "data/train.csv", *given, "--other", "none", "--out", "run")
    cli("predict", "run", "data/train.csv", "--explain", "--out", "rows/explained.csv")
    cli("report", "run", "--out", "report.html")
    cli("bundle", "run", "--out", "bundle")
    (scorer := trainers.Scorer.load("run")).explain(["ban"])
    Path("scorer.pickle").write_bytes(pickle.dumps(scorer))
    assert not leaks() and MARKER not in caplog.text
    assert cli("info", "--json").json["spaces"][0]["vectors"] == 31


def test_no_onnx_bundle_of_a_run_that_keeps_its_rows_vectors(bert, caplog):
    caplog.set_level(logging.INFO)
    rows = save("data/train.csv", marked(labelled.texts(30, 1)))
    given = {"model": bert, "layer": 1, "encode_missing": True, "settings": {"features": "vector"}}
    trainers.train("kernel", rows, out="run", **given)
    report = trainers.bundle("run", "onnx", onnx=True, precision="int8")
    assert len(Scorer.load("run").opened.pipeline.model.arrays["landmarks"]) == 30
    assert not leaks() and MARKER not in json.dumps(report) + caplog.text
    # Nor as token ids, in any width of integer.
    tokenizer = Tokenizer.from_file("onnx/tokenizer.json")
    ids, graph = tokenizer.encode(MARKER).ids[1:6], Path("onnx/model.onnx").read_bytes()
    assert not any(np.array(ids, kind).tobytes() in graph for kind in ("u1", "i2", "i4", "i8"))


@pytest.mark.parametrize("form", [list, lambda rows: {k: [x[k] for x in rows] for k in rows[0]}])
def test_no_record_of_a_call_from_python(form):
    rows = form(marked(labelled.pairs(20, 1, "score")))
    trainers.tune("cosine", rows, model=labelled.BAG, encode_missing=True, cv=2, out="tuned")
    trainers.compare([labelled.BAG], ["cosine"], rows, cv=2, out="compared")
    fitted = trainers.Regressor(model=labelled.BAG).fit(
        [f"{n} {MARKER}" for n in range(9)], range(9)
    )
    Path("estimator.pickle").write_bytes(pickle.dumps(fitted))
    assert not leaks()


def test_a_bundle_of_an_older_run_drops_the_words_that_it_kept():
    run = ROOT / "tests/frozen/classes/runs/linear-class-pairs"
    words = list(json.loads((run / "facts.json").read_text())["rarity"])
    scorer = Scorer.load(run, ROOT / "tests/frozen/classes/shards", keep=False)
    content = pickle.dumps(scorer)
    assert words and not any(f'"{word}"'.encode() in content for word in words)


def test_what_is_made_from_a_cache_without_texts_has_none(bert):
    rows = save("data/train.csv", marked(labelled.pairs(20, 1, "score")))
    embedcache.build(trainers.read_pairs(rows).rows[0].texts, "shards", bert, keep_texts=False)
    cli("train", "cosine", "--train", rows, "--encode-missing", "--out", "run")
    cli("compare", "--model", bert, "--train", rows, "--cv", 2, "--out", "compared")
    cli("report", "run", "--out", "report.html")
    test = save("data/test.csv", marked(labelled.pairs(9, 2, "score")))
    cli("distill", "run", rows, "--test", test, "--model", bert, "--layer", 1, "--out", "student")
    assert not leaks(allowed=["data/*"])


def test_a_bundle_keeps_nothing_unless_it_is_given_a_cache(run, corpus):
    trainers.bundle(run, "bundle")
    before, rows = sorted(corpus.rglob("*")), marked(labelled.pairs(3, 5, "score"))
    Path("shards").mkdir()
    for bundle in ("bundle", ROOT / "tests/frozen/classes/bundle"):
        scorer = Scorer.load(bundle)
        for each in (scorer, pickle.loads(pickle.dumps(scorer))):
            each.predict(rows if bundle == "bundle" else [MARKER])
    cli("predict", "bundle", save("data/new.csv", rows), "--out", "rows/predictions.csv")
    assert sorted(corpus.rglob("*")) == before and not leaks(allowed=["data/*", "rows/*"])
    assert str(corpus) not in Path("bundle/run.json").read_text().split('"data"')[0]
    Scorer.load("bundle", "given").predict(rows)
    assert embedcache.Cache("given").contains([rows[0]["text_a"]]).all()


def test_every_route(bert, caplog):
    report = trainers.train("cosine", labelled.pairs(12, 1), model=bert, encode_missing=True)
    shutil.copytree("shards", "before")
    text, both = f"ban {MARKER}", [f"kol {MARKER}", f"mis {MARKER}"]
    bodies = [
        *({name: text} for name in ("input", "inputs", "query")),
        *({"texts": both}, {"pairs": [both]}, {"inputs": both}, {"query": text, "texts": both}),
        {"inputs": {"source_sentence": text, "sentences": both}},
    ]
    options = {"run": ServedRun(Scorer.load(report["run"], "shards")), "models": [bert]}
    with in_thread(options=options) as (url, _), httpx.Client(base_url=url, timeout=60) as http:
        for path in ROUTES:
            replies = [http.post(path, json=body) for body in bodies]
            assert any(reply.is_success for reply in replies), path
            assert path == "/tokenize" or not any(MARKER in reply.text for reply in replies)
        assert MARKER not in http.get("/metrics").text
    assert not leaks(allowed=()) and MARKER not in caplog.text
