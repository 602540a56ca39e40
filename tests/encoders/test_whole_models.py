"""A model is proved whole, and of the right kind, before its first vector is stored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_models
from helpers import cli, numbered
from safetensors.torch import load_file, save_file

import embedcache
from embedcache import Cache, ModelError
from embedcache.encoders.transformer import windows

pytestmark = pytest.mark.usefixtures("no_records")

TEXTS = ["ban", "kol mis tur ret sas ban kol", "mis tur"]


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def assert_refused(model, reason):
    with pytest.raises(ModelError, match=reason):
        Cache("shards", model).encode(TEXTS)
    assert not Path("shards").exists()


@pytest.mark.parametrize("file", ["tokenizer.json", "modules.json", "1_Pooling/config.json"])
def test_an_incomplete_folder_is_refused(prompted, file):
    shutil.copytree(prompted, "model")
    Path("model", file).unlink()
    assert_refused("model", "incomplete")


@pytest.mark.parametrize("kind", ["bert", "electra"])
def test_missing_weights_are_refused_but_a_missing_pooler_is_fine(kind):
    model = toy_models.save_encoder("model", kind)
    true, weights = toy_models.reference(model).encode(TEXTS), load_file("model/model.safetensors")
    weights = {name: tensor.clone() for name, tensor in weights.items()}
    save_file({k: v for k, v in weights.items() if "layer.1." not in k}, "model/model.safetensors")
    assert_refused(model, r"lacks 16 of its weights, first encoder\.layer\.1\.")
    save_file({k: v for k, v in weights.items() if "pooler" not in k}, "model/model.safetensors")
    assert np.allclose(Cache("shards", model).encode(TEXTS), true, atol=1e-5)


def test_other_kinds_of_model_are_named(bert):
    from sentence_transformers import CrossEncoder, SparseEncoder
    from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification

    for name, labels in (("reranker", 1), ("classifier", 2)):
        shutil.copytree(bert, name)
        model = AutoModelForSequenceClassification.from_pretrained(bert, num_labels=labels)
        model.save_pretrained(name)
    CrossEncoder("classifier").save("cross", create_model_card=False)
    shutil.copytree(bert, "masked")
    AutoModelForMaskedLM.from_pretrained(bert).save_pretrained("masked")
    SparseEncoder("masked").save("sparse", create_model_card=False)
    assert_refused("reranker", "is a cross-encoder")
    assert_refused("cross", "is a cross-encoder")
    assert_refused("sparse", "is a sparse encoder")
    for encoder in ("classifier", "masked"):
        assert Cache("shards", encoder).encode("ban").shape == (32,)


def test_remote_code_is_refused_unless_transformers_has_ported_it(bert):
    shutil.copytree(bert, "model")
    for own in ({"AutoConfig": "own.OwnConfig"}, {}):
        edit("model/config.json", auto_map={"AutoModel": "own.BertModel", **own})
        assert_refused("model", "remote code")
    edit("model/config.json", auto_map={"AutoModel": "a.BertModel", "AutoConfig": "a.BertConfig"})
    assert np.allclose(Cache("shards", "model").encode(TEXTS), Cache("b", bert).encode(TEXTS))


def test_a_model_whose_code_is_not_installed_is_told_so(prompted):
    shutil.copytree(prompted, "model")
    edit("model/config.json", model_type="new")
    assert_refused("model", "has no model type 'new', which .* needs; upgrade it")
    edit("model/config.json", auto_map={"AutoConfig": "a/b--c.New", "AutoModel": "a/b--m.New"})
    assert_refused(
        "model", "needs its own remote code .* no model type 'new'. Remote code is never"
    )
    shutil.copytree(prompted, "custom")
    first, *rest = json.loads(Path("custom/modules.json").read_text())
    Path("custom/modules.json").write_text(json.dumps([first | {"type": "own.Module"}, *rest]))
    assert_refused("custom", "needs its own remote code for its module own.Module")


@pytest.mark.parametrize("pooling", ["mean", "max"], ids=["packed", "reference"])
def test_padding_on_the_left_changes_no_vector(bert, pooling, caplog):
    model = toy_models.save_stack("model", bert, pooling)
    edit("model/tokenizer_config.json", padding_side="left")
    true = toy_models.reference(model)
    alone = true.encode(TEXTS, batch_size=1)
    assert not np.allclose(true.encode(TEXTS), alone, atol=1e-2)
    assert np.allclose(Cache("shards", model).encode(TEXTS), alone, atol=1e-5)
    assert "reference path" not in caplog.text


def test_a_model_whose_vectors_follow_the_batch_is_refused(bert, monkeypatch):
    from sentence_transformers.sentence_transformer.modules import Normalize

    def centre(self, features, **_):
        return features | {"sentence_embedding": (v := features["sentence_embedding"]) - v.mean(0)}

    model = toy_models.save_stack("model", bert, normalize=True)
    monkeypatch.setattr(Normalize, "forward", centre)
    assert_refused(model, "alone and in a batch")


@pytest.mark.parametrize("shared", [False, True], ids=["two towers", "two heads"])
def test_a_routers_queries_take_their_own_route_and_space(bert, shared):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    def tower(folder):
        return [modules.Transformer(folder), modules.Pooling(32)]

    if shared:
        heads = [modules.Dense(32, 16)], [modules.Dense(32, 16)]
        stack = [*tower(bert), modules.Router.for_query_document(*heads)]
    else:
        other = toy_models.save_encoder("other", seed=1)
        stack = [modules.Router.for_query_document(tower(bert), tower(other))]
    SentenceTransformer(modules=stack).save("model", create_model_card=False)
    true, cache = toy_models.reference("model"), Cache("shards", "model")
    for name, encode in (("query", true.encode_query), ("document", true.encode_document)):
        assert np.allclose(cache.encode(TEXTS, prompt_name=name), encode(TEXTS), atol=1e-5)
    assert np.allclose(cache.get(TEXTS), true.encode(TEXTS), atol=1e-5)
    assert len(embedcache.spaces("shards")) == 2
    queries = Cache("shards", prompt_name="query")
    assert np.allclose(queries.encode("tur"), true.encode_query("tur"), atol=1e-5)


@pytest.mark.parametrize("pooling", ["mean", "max"], ids=["packed", "reference"])
def test_the_callers_torch_settings_change_nothing_and_are_kept(bert, pooling, caplog):
    model = toy_models.save_stack("model", bert, pooling, dense=True)
    true = toy_models.reference(model).encode(TEXTS)
    try:
        torch.set_float32_matmul_precision("medium")
        torch.set_default_dtype(torch.bfloat16)
        with torch.autocast("cpu"), torch.device("meta"):
            ours = Cache("shards", model, device="cpu").encode(TEXTS)
            assert torch.is_autocast_enabled("cpu")
        assert torch.get_float32_matmul_precision() == "medium"
        assert torch.get_default_dtype() == torch.bfloat16
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)
    assert np.allclose(ours, true, atol=1e-5) and "reference path" not in caplog.text


def test_a_library_that_tokenises_differently_cannot_add_to_a_space(bert, monkeypatch):
    first = Cache("shards", bert)
    first.encode("ban")
    real = windows.Tokeniser.__call__

    def shifted(self, texts, prompt="", *rest, **keywords):
        return real(self, texts, prompt + "a ", *rest, **keywords)

    monkeypatch.setattr(windows.Tokeniser, "__call__", shifted)
    assert Cache("shards", bert).encode("ban").shape == (32,)
    with pytest.raises(ModelError, match="other token ids"):
        Cache("shards", bert).encode("kol")
    later = Cache("later", bert)
    later.encode("kol")
    assert later.space.id == first.space.id
    with pytest.raises(ModelError, match="other token ids"):
        embedcache.merge("later", "shards")
    assert not first.contains(["kol"]).any()


def test_truncated_texts_are_counted_on_several_devices(bert):
    texts = [f"{text} {'ban ' * 40}" for text in numbered(0, 20)]
    embedcache.build(texts[4:], "shards", bert)
    lines = [*texts[:4], *["kol"] * 9000, *texts[4:]]  # The cached ones come in a later chunk.
    Path("data.txt").write_text("\n".join(lines))
    report = cli("build", "data.txt", "--model", bert, "--device", "cpu,cpu", "--json").json
    assert report["truncated"] == 20
