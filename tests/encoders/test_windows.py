import numpy as np
import pytest
import torch
import toy_models
from helpers import WORDS, cli, write_csv

import embedcache
from embedcache import Cache, InputError, Span
from embedcache.encoders.model import Model
from embedcache.encoders.transformer import packed

LONG = " ".join(WORDS)  # 30 tokens, each three letters


def states(model, text, layer):
    from transformers import AutoModel, AutoTokenizer

    with torch.no_grad():
        tokens = AutoTokenizer.from_pretrained(model)(text, return_tensors="pt")
        output = AutoModel.from_pretrained(model)(tokens.input_ids, output_hidden_states=True)
    return output.hidden_states[layer][0].numpy()


@pytest.mark.parametrize("kind", ["bert", "modernbert", "qwen3", "electra"])
def test_poolings_and_layers_match_the_hidden_states(kind):
    model, span = toy_models.save_encoder("model", kind), Span("ban kolx, mis", 4, 8)
    embedcache.build(
        [span], "shards", model, pool=["span", "mean", "cls"], layer=[0, 2], prompt="tut "
    )
    for layer in (0, 2):
        true = states(model, "tut " + span.text, layer)
        for pool, rows in (("span", true[3:5]), ("mean", true), ("cls", true[:1])):
            ours = Cache("shards", pool=pool, layer=layer).get(span)
            assert np.allclose(ours, rows.mean(axis=0), atol=1e-5), (pool, layer)


@pytest.mark.parametrize(("word", "first"), [(0, 0), (15, 13), (29, 25)])
def test_the_window_is_centred_on_the_target(bert, word, first):
    ours = Cache("shards", bert, pool="span", max_tokens=8, prompt="a ").encode(
        Span(LONG, 4 * word, 4 * word + 3)
    )
    true = states(bert, "a " + " ".join(WORDS[first : first + 5]), -1)[2 + word - first]
    assert np.allclose(ours, true, atol=1e-5)


def test_one_pass_fills_all_spaces_and_stops_at_the_highest_layer(bert, torch_alone, monkeypatch):
    real, seen = packed.Packed.states, []

    def counted(self, batch):
        for layer, hidden in enumerate(real(self, batch)):
            seen.extend((length, layer) for length in batch.lengths)
            yield hidden

    model = Model(bert)
    model.load()  # The proof runs passes of its own.
    monkeypatch.setattr("embedcache.builds.build.Model", lambda *_: model)
    monkeypatch.setattr(packed.Packed, "states", counted)
    spans = [Span("ban kol", 0, 3), Span("ban kol", 4, 7), Span(LONG, 100, 103)]
    report = embedcache.build(spans, "all", bert, pool=["span", "mean"], layer=[1, 2], max_tokens=8)
    assert (len(report.spaces), report.unique, report.encoded, report.truncated) == (4, 3, 3, 1)
    assert [layer for length, layer in seen if length == 4] == [0, 1, 2]
    for pool in ("span", "mean"):
        alone = Cache("alone", bert, pool=pool, layer=1, max_tokens=8).encode(spans)
        assert np.allclose(alone, Cache("all", pool=pool, layer=1).get(spans), atol=1e-5)


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_chunks_are_averaged_by_their_length(bert, pooling):
    model = toy_models.save_stack("model", bert, pooling)
    chunks = [" ".join(WORDS[start : start + 12]) for start in (0, 12, 24)]
    true = np.average(toy_models.reference(model).encode(chunks), axis=0, weights=[12, 12, 6])
    assert (
        embedcache.build([LONG, "ban"], "shards", model, long="chunk", max_tokens=14).truncated == 0
    )
    assert np.allclose(Cache("shards").get(LONG), true, atol=1e-5)


def test_truncation_is_reported_cold_and_warm(bert):
    write_csv("data.csv", [[LONG + " ban kol"], [LONG + " mis tut"], ["sar"]], ["text"])
    for encoded in (3, 0):
        report = cli("build", "data.csv", "--model", bert, "--json").json
        assert (report["encoded"], report["truncated"]) == (encoded, 2)
    error = cli("build", "data.csv", "--model", bert, "--long", "error", code=1).err
    assert "data.csv line 2: it has 34 tokens and the limit is 32" in error


def test_bad_targets_name_their_row(bert):
    write_csv("data.csv", [["ban kol", "0:3"], ["ban kol", "4:9"]], ["text", "span"])
    error = cli("build", "data.csv", "--model", bert, "--pool", "span", code=1).err
    assert "data.csv line 3: the target 4:9" in error
    with pytest.raises(InputError, match="text 1: span pooling needs"):
        Cache("shards", bert, pool="span").encode([Span("ban", 0, 3), "plain"])


@pytest.mark.parametrize(
    "flags", ["--layer 4", "--dim 33", "--max-tokens 67", "--part 3/2", "--device nope"]
)
def test_impossible_flags_are_a_wrong_call(bert, flags):
    cli("build", "-", "--model", bert, *flags.split(), stdin=b"ban", code=2)
