"""`bundle --onnx`: the folder gives the run's answers, with neither torch nor us."""

import importlib.metadata
import json
import logging
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import labelled
import numpy as np
import pytest
import toy_models
from helpers import WORDS, cli, write_csv

import embedcache
import trainers
from embedcache import EmbedcacheError
from trainers import Scorer
from trainers.export import checks, models, runtime

TEXTS = [" ".join(WORDS[n : n + 1 + n % 5]) for n in range(12)] + ["", "BAN Кол 河 " * 40]
TEXTS += [row["text"] for row in labelled.texts(3, 1)]
PAIRS = [(text, f"{TEXTS[n // 2]} {text[: 4 * n]}") for n, text in enumerate(TEXTS)]
LEVELS = [row | {"label": int(row["label"]) // 2} for row in labelled.pairs(60, 1, "score")]
# Between them, they have each task's answer, and every operator of the twins.
CASES = {
    "class": ("auto", labelled.texts(60, 1), {"features": "vector"}),
    "other": ("auto", labelled.texts(60, 1), {"features": "vector"}),
    "multilabel": ("mlp", labelled.texts(90, 1, "multilabel"), {"features": "topic,vector"}),
    "two": (
        "kernel",
        labelled.pairs(60, 1),
        {"features": "cosine,projected,learned,diff", "wide_gamma": None, "directed": False}
        | {"positive": "no", "threshold": 0.3},
    ),
    "levels": ("ordinal", LEVELS, {"features": "cosine,standard"}),
    "score": ("siamese", labelled.pairs(40, 1, "score"), {"alignment": 0.5, "depth": 1}),
    "cross": (
        "siamese",
        labelled.entailments(96, 1),
        {"cross": True, "depth": 1, "max_tokens": 15, "learning_rate": 3e-3},
    ),
}


def save(name, rows):
    return write_csv(name, map(dict.values, rows), list(rows[0]))


@pytest.fixture(scope="module", params=CASES)
def exported(request, tmp_path_factory, prompted):
    """The folder, some rows, and the run's predictions for them."""
    (trainer, rows, settings), folder = CASES[request.param], tmp_path_factory.mktemp("exported")
    given = {"model": prompted, "shards": folder / "shards", "encode_missing": True}
    given |= {} if trainer == "siamese" else {"prompt_name": "query", "layer": 1, "pool": "mean"}
    given |= {"task": "score"} if request.param == "levels" else {}
    given |= {"other": "none", "coverage": 0.7} if request.param == "other" else {}
    for limit in (12, 32) if request.param == "class" else ():  # The graph cuts the shorter window.
        flags = {name: given[name] for name in ("prompt_name", "layer", "pool")}
        embedcache.build(["ban"], given["shards"], prompted, max_tokens=limit, **flags)
    trainers.train(trainer, rows, out=folder / "run", settings=settings | {"holdout": 0}, **given)
    report = trainers.bundle(folder / "run", folder / "onnx", onnx=True)
    assert report["difference"] < 1e-4
    inputs = TEXTS if "text" in rows[0] else PAIRS
    expected = list(Scorer.load(folder / "run").predict(inputs))
    assert len(set(map(str, expected))) > 1, "one answer for all would prove nothing"
    assert ("none" in expected) == (request.param == "other")
    return folder / "onnx", inputs, expected


def lines_of(folder, language):
    return re.search(f"```{language}\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]


def assert_prints(command, folder, expected):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert found == (
        pytest.approx(expected, abs=1e-4) if type(expected[0]) is not list else expected
    )


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """A new environment with three packages, which are linked so that nothing is downloaded."""
    venv.create(folder := tmp_path_factory.mktemp("bare"), symlinks=True)
    [site] = folder.glob("lib/*/site-packages")
    for package in map(importlib.metadata.distribution, ("numpy", "onnxruntime", "tokenizers")):
        for name in {path.parts[0] for path in package.files} - {".."}:
            (site / name).symlink_to(package.locate_file(name))
    return folder / "bin/python"


def test_the_readmes_python_needs_neither_torch_nor_us(exported, bare_python):
    folder, inputs, expected = exported
    code = lines_of(folder, "python")
    assert len(code.splitlines()) == 10
    code += "from importlib.util import find_spec\n"
    code += "assert not any(map(find_spec, ['torch', 'embedcache', 'trainers', 'transformers']))\n"
    assert_prints(
        [bare_python, "-Ic", f"{code}print(json.dumps(predict({inputs})))"], folder, expected
    )


@pytest.fixture(scope="module")
def node_project(tmp_path_factory):
    """The runtime's install script only fetches its CUDA libraries."""
    if not shutil.which("npm"):
        pytest.skip("Node is not installed")
    folder, packages = (
        tmp_path_factory.mktemp("node"),
        ["onnxruntime-node@1.31.1", "tokenizers@0.23.2"],
    )
    flags = [
        "--ignore-scripts",
        "--no-audit",
        "--no-fund",
        "--no-update-notifier",
        "--prefer-offline",
    ]
    subprocess.run(["npm", "install", "--prefix", folder, *flags, *packages], check=True)
    return folder


def node_prints(node_project, folder, inputs, expected):
    rows = json.dumps([[row] if isinstance(row, str) else row for row in inputs])
    code = f"console.log(JSON.stringify(await Promise.all({rows}.map((x) => predict(...x)))));"
    (script := node_project / "main.mjs").write_text(lines_of(folder, "js") + code)
    assert_prints(["node", script], folder, expected)


@pytest.mark.hub
def test_the_readmes_javascript_runs_in_node(exported, node_project):
    node_prints(node_project, *exported)


def test_the_folder_has_the_agreed_layout(exported):
    folder, inputs, _ = exported
    names = ["README.md", "config.json", "model.onnx", "tokenizer.json"]
    assert sorted(path.name for path in folder.iterdir()) == names
    session = runtime.onnxruntime().InferenceSession(folder / "model.onnx")
    config, sides = json.loads((folder / "config.json").read_text()), ("_a", "_b")
    assert [each.name for each in session.get_inputs()] == [
        name + side
        for side in (sides if inputs is PAIRS else [""])
        for name in ("input_ids", "attention_mask")
    ]
    output, *more = session.get_outputs()
    assert [each.name for each in more] == ["in_scope"] * ("cut" in config)
    assert output.name == ("score" if config["task"] == "score" else "probabilities")
    assert output.shape == ["rows", *[len(config["classes"])] * bool(config["classes"])]
    for path in (folder.parent, sys.prefix):  # The exporter notes where each operator came from.
        assert str(path).encode() not in (folder / "model.onnx").read_bytes()


@pytest.fixture
def small_run(bert):
    save("train.csv", labelled.texts(150, 1)), save("test.csv", labelled.texts(50, 2))
    words = f"--train train.csv --test test.csv --model {bert} --encode-missing --set holdout=0"
    cli("train", "linear", *words.split(), "--layer", 1, "--out", "run")


@pytest.mark.hub
def test_int8_of_a_real_model_is_small_and_agrees(node_project):
    examples = Path(__file__).parents[2] / "examples"
    train, test = examples / "messages-train.csv", examples / "messages-test.csv"
    trainers.train(
        "kernel",
        train,
        test=test,
        model="all-MiniLM-L6-v2",
        encode_missing=True,
        out="run",
        settings={"features": "vector"},
    )
    result = cli("bundle", "run", "--onnx", "--precision", "int8", "--out", "small", "--json").json
    assert result["bytes"] < 30e6 and result["checked_on"] == [str(test), str(train)]
    texts = [row.texts[0] for row in trainers.read_pairs(test).rows]
    run, rows = runtime.Session(Path("small")), [(text,) for text in texts]
    [together], [alone] = run(rows), checks.in_batches(run, rows, 1)
    assert np.abs(together - Scorer.load("run").probabilities(texts)).max() < 0.05
    assert np.abs(together - alone).max() < 0.03
    node_prints(
        node_project, Path("small").absolute(), texts, Scorer.load("run").task.decide(alone)
    )


def test_int8_says_how_many_agree_and_a_poor_one_replaces_nothing(small_run, monkeypatch):
    words = ["bundle", "run", "--onnx", "--precision", "int8", "--out", "onnx", "--overwrite"]
    monkeypatch.setattr(logging.root, "handlers", [])
    assert re.search(r"of 200 predictions \(.*%\) agree .* on test.csv, train.csv", cli(*words).out)
    assert not logging.root.handlers, "the caller's logging is left as it was"
    Path("onnx/notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in Path("onnx").iterdir()}

    def coarsely(folder):
        import onnx

        model = onnx.load(folder / "model.onnx")
        for table in [each for each in model.graph.initializer if len(each.dims) == 2]:
            rounded = onnx.numpy_helper.to_array(table).round(0)
            table.CopyFrom(onnx.numpy_helper.from_array(rounded, table.name))
        onnx.save(model, folder / "model.onnx")

    monkeypatch.setattr(runtime, "quantise", coarsely)
    error = cli(*words, "--check", "test.csv", code=1).err
    assert "of 50 predictions" in error and "under 98%; use --precision fp32." in error
    assert before == {path: path.read_bytes() for path in Path("onnx").iterdir()}
    cli("bundle", "run", "--out", "onnx", "--overwrite")
    assert Path("onnx/notes.txt").exists() and not Path("onnx/model.onnx").exists()


def test_a_graph_that_is_slightly_wrong_never_appears(small_run, monkeypatch):
    outputs = models.outputs
    monkeypatch.setattr(models, "outputs", lambda task, raw: outputs(task, raw * 1.002))
    with pytest.raises(EmbedcacheError, match=r"differs from it by .*e-04, and the limit is 1e-04"):
        trainers.bundle("run", "onnx", onnx=True)
    assert not list(Path().glob("*onnx*")) and not list(Path().glob(".draft*"))


def test_a_static_model_from_a_bundle_whose_original_is_gone(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    static = StaticEmbedding(toy_models.tokenizer(32).backend_tokenizer, embedding_dim=16)
    SentenceTransformer(modules=[static], device="cpu").save("static", create_model_card=False)
    trainers.train("linear", labelled.texts(30, 1), model="static", encode_missing=True, out="run")
    trainers.bundle("run", "bundle")
    shutil.rmtree("static")
    trainers.bundle("bundle", "onnx", onnx=True)
    [found] = runtime.Session(Path("onnx"))([(text,) for text in TEXTS])
    assert np.abs(found - Scorer.load("bundle").probabilities(TEXTS)).max() < 1e-4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--precision int8", "add --onnx"),
        ("--onnx --check test.csv", "add --precision int8"),
        ("--onnx --precision int8 --check pairs.csv", "expected one text"),
    ],
)
def test_flags_that_do_not_fit(words, message, small_run):
    save("pairs.csv", labelled.pairs(5, 1))
    code = 1 if "pairs" in words else 2
    assert message in cli("bundle", "run", "--out", "onnx", *words.split(), code=code).err
