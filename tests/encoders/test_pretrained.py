"""Real models from the hub."""

import re

import numpy as np
import pytest
import toy_models
from helpers import ROOT, cli, python, read_csv

from embedcache import Cache, Span
from embedcache.encoders.base import unit
from embedcache.encoders.loading import load_encoder
from embedcache.encoders.transformer import int8, probes
from embedcache.spec import DEFAULT_MODEL

pytestmark = pytest.mark.hub

TEXTS = [*probes.AWKWARD, *probes.CALIBRATION[-6:], probes.CALIBRATION[3] * 4]


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("all-MiniLM-L6-v2", None),
        ("all-mpnet-base-v2", None),
        ("paraphrase-multilingual-MiniLM-L12-v2", None),
        (DEFAULT_MODEL, None),
        ("distilbert/distilbert-base-uncased", 128),
        ("answerdotai/ModernBERT-base", 256),
    ],
)
def test_vectors_equal_sentence_transformers(name, limit, caplog):
    cache = Cache("shards", name, max_tokens=limit, device="cpu")
    ours = cache.encode(TEXTS)
    true = toy_models.reference(cache.space.origin.source, local_files_only=True)
    true.max_seq_length = limit or true.max_seq_length
    assert np.abs(ours - true.encode(TEXTS)).max() < 1e-4
    assert "reference path" not in caplog.text


def test_the_main_job_then_offline_with_no_model_and_no_torch(tmp_path):
    train, test = ROOT / "examples/train.csv", ROOT / "examples/test.csv"
    build = ["build", train, test, "--json", "--model"]
    assert cli(*build, "all-MiniLM-L6-v2").json["encoded"] == 160
    trained = cli("train", "mlp", "--train", train, "--test", test, "--out", "run", "--json").json
    cli("predict", "run", test, "--out", "out.csv")
    assert cli("evaluate", "run", test, "--json").json == pytest.approx(trained["test"])
    from_file = cli("evaluate", "out.csv", test, "--json").json  # Its baseline has no vectors.
    for name in ("n", "spearman", "pearson", "mse", "interval_low", "interval_high"):
        assert from_file[name] == pytest.approx(trained["test"][name])
    assert trained["test"]["spearman"] > 0.8 and len(read_csv("out.csv")) == 30

    (tmp_path / "shards").rename("copied")
    offline = f"""
from helpers import *
def no_network(event, _):
    assert not event.startswith("socket."), event
sys.addaudithook(no_network)
assert cli(*{list(map(str, build))}, "sentence-transformers/all-MiniLM-L6-v2").json["cached"] == 160
cli("train", "linear", "--model", "all-MiniLM-L6-v2", "--train", {str(train)!r}, "--out", "linear")
cli("predict", "linear", {str(test)!r}, "--out", "again.csv")
print({{"torch", "sentence_transformers", "faiss", "xgboost"}} & set(sys.modules))"""
    assert python(offline, env={"HF_HOME": "nowhere", "EMBEDCACHE_DIR": "copied"}) == "set()\n"


def test_a_model_that_cannot_be_had_is_an_error_and_no_other_is_taken():
    code = """
from helpers import *
print(cli("build", "-", stdin=b"a text", code=1).err, "sentence_transformers" in sys.modules)"""
    out = python(code, env={"HF_HOME": "nowhere", "HF_HUB_OFFLINE": "1"})
    assert f"the model {DEFAULT_MODEL} is not on this machine" in out and out.endswith("False\n")


@pytest.mark.skipif(not int8.is_available(), reason="no int8 kernels for this CPU")
def test_every_target_word_of_modernbert_is_right_in_an_int8_space(caplog):
    encoder = load_encoder("answerdotai/ModernBERT-base", device="cpu")
    spans = [Span(t, *w.span()) for t in probes.CALIBRATION for w in re.finditer(r"\w+|\S", t)]
    true, rough = (
        toy_models.vectors(encoder, spans, pool="span", precision=precision)
        for precision in ("fp32", "int8")
    )
    centre = np.median(true, axis=0)
    assert (unit(true - centre) * unit(rough - centre)).sum(axis=1).min() > 0.9
    assert "WARNING" not in caplog.text
