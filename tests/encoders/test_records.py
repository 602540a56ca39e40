"""A model that has been proved loads again without transformers, and never gives a wrong vector."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import toy_models
from helpers import flip, python
from toy_models import FAMILIES, TEXTS, gap, vectors

from embedcache import Cache
from embedcache.encoders.loading import load_encoder
from embedcache.encoders.transformer import packed, proof, record


@pytest.fixture
def full_loads(no_records, monkeypatch):
    real, loads = proof.load_model, []
    monkeypatch.setattr(proof, "load_model", lambda located: loads.append(1) or real(located))
    return loads


def records():
    return list(Path("user").rglob("proofs/*"))


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_second_load_is_from_the_record_and_gives_the_same_bits(kind, full_loads):
    base = toy_models.save_encoder("base", kind)
    model = toy_models.save_stack("model", base, dense=True, normalize=True, prompts={"q": "ban "})
    first, second = (load_encoder(model, device="cpu") for _ in range(2))
    assert len(full_loads) == 1 and first.origin == second.origin
    assert gap(vectors(first, prompt_name="q"), vectors(second, prompt_name="q")) == 0


def test_a_new_text_needs_neither_transformers_nor_sentence_transformers(bert):
    true = Cache("shards", bert).encode("ban kol")
    code = """
from helpers import *
cli("build", "-", "--model", sys.argv[1], "--shards", "other", stdin=b"ban kol")
print({"transformers", "sentence_transformers"} & {*sys.modules})"""
    assert python(code, bert) == "set()\n"
    assert np.allclose(Cache("other").get("ban kol"), true, atol=1e-6)


def test_a_checkpoint_with_prefixes_and_old_names_is_recorded(bert, full_loads):
    shutil.copytree(bert, "model")
    weights = safetensors.torch.load_file(Path(bert, "model.safetensors"))
    old = {f"bert.{k}".replace("Norm.weight", "Norm.gamma"): v for k, v in weights.items()}
    Path("model/model.safetensors").unlink()
    torch.save(old, "model/pytorch_model.bin")
    load_encoder("model", device="cpu")
    ours = vectors(load_encoder("model", device="cpu"))
    assert len(full_loads) == 1 and gap(ours, toy_models.reference(bert).encode(TEXTS)) < 1e-5


def test_a_damaged_record_leads_to_a_full_load(bert, full_loads):
    true = vectors(load_encoder(bert, device="cpu"))
    [file] = records()
    size = file.stat().st_size
    damages = [lambda at=at: flip(file, at) for at in (0, 9, size // 2, size - 1)]
    damages += [lambda: file.write_bytes(b""), lambda: file.write_bytes(file.read_bytes()[:99])]
    for count, damage in enumerate(damages, 2):
        damage()
        assert gap(vectors(load_encoder(bert, device="cpu")), true) == 0
        assert len(full_loads) == count


def test_a_stale_record_leads_to_a_full_load(bert, full_loads, monkeypatch, caplog):
    shutil.copytree(bert, "model")
    load_encoder("model", device="cpu")
    [first] = records()

    def assert_loads_in_full():
        before = len(full_loads)
        ours = vectors(load_encoder("model", device="cpu"))
        assert len(full_loads) == before + 1
        assert gap(ours, toy_models.reference("model").encode(TEXTS)) < 1e-5

    toy_models.save_encoder("model", seed=1)
    assert_loads_in_full()
    [second] = {*records()} - {first}
    shutil.copy(first, second)
    assert_loads_in_full()
    config = json.loads(Path("model/tokenizer_config.json").read_text())
    Path("model/tokenizer_config.json").write_text(json.dumps(config | {"model_max_length": 9}))
    assert_loads_in_full()
    monkeypatch.setattr(record, "version", lambda _: "another")
    assert_loads_in_full()
    monkeypatch.setattr(packed, "layer_norm", lambda hidden, *_: hidden)  # A fault in our own code.
    assert_loads_in_full()
    assert "reference path is used" in caplog.text


def test_a_folder_that_is_saved_over_does_not_change_a_loaded_model(bert, full_loads):
    shutil.copytree(bert, "model")
    load_encoder("model", device="cpu")
    encoder = load_encoder("model", device="cpu")
    true, file = vectors(encoder), Path("model/model.safetensors")
    with open(file, "r+b") as opened:
        opened.write(bytes(file.stat().st_size))
    assert len(full_loads) == 1 and gap(vectors(encoder), true) == 0
