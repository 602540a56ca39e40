"""Token limits that a model sets in other ways than by `max_seq_length`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import toy_models
from helpers import WORDS
from servers import in_process
from toy_models import TEXTS, gap

import embedcache
from embedcache import Cache, Client, InputError, UsageError
from embedcache.spec import Options, make_spec, with_prompt_name
from embedcache.store.catalog import Space
from embedcache.store.space import SpaceStore

TEMPLATE = "{% for m in messages %}<s> ban kol {{ m['content'] }} mis tur </s>{% endfor %}"


def configure(model, **settings):
    file = Path(model, "sentence_bert_config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    return model


def chat_model(template=TEMPLATE):
    base = toy_models.save_encoder("base", "qwen3")
    Path(base, "chat_template.jinja").write_text(template)
    return toy_models.save_stack("model", base)


def words(count):
    return " ".join(WORDS[:count])


def test_a_chat_template_is_counted():
    model, texts = chat_model(), [words(26), words(27), words(28)]  # The template takes 6 of 32.
    assert embedcache.build(texts, "shards", model).truncated == 2
    assert gap(Cache("shards").get(texts), toy_models.reference(model).encode(texts)) < 1e-5
    with pytest.raises(InputError, match="text 1: it has 33 tokens and the limit is 32"):
        Cache("shards", model, long="error").encode(texts)
    assert embedcache.build(texts, "shards", model, pool="mean").truncated == 0


def test_chunks_leave_room_for_a_chat_template_in_a_space_of_their_own():
    model = chat_model()
    true = toy_models.reference(model).encode([words(26), " ".join(WORDS[26:])])
    cache = Cache("shards", model, long="chunk")
    assert gap(cache.encode(words(30)), np.average(true, axis=0, weights=[26, 4])) < 1e-5
    origin, released = cache.space.origin, replace(cache.space.origin, template=False)
    assert make_spec(origin, Options()).id == make_spec(released, Options()).id
    assert cache.space.id != make_spec(released, Options(long="chunk")).id


def test_a_chat_template_is_told_the_task():
    model = chat_model(TEMPLATE + "{% if task == 'query' %} ret{% endif %}")
    true, cache = toy_models.reference(model), Cache("shards", model)
    assert gap(true.encode_query(TEXTS), true.encode(TEXTS)) > 0.01
    assert gap(cache.encode_query(TEXTS), true.encode_query(TEXTS)) < 1e-5
    assert gap(cache.encode_document(TEXTS), true.encode_document(TEXTS)) < 1e-5
    with pytest.raises(UsageError, match="only with its own prompt"):
        cache.encode_query(TEXTS, prompt="kol ")


@pytest.mark.parametrize("pooling", ["mean", "max"], ids=["packed", "reference"])
def test_queries_and_documents_have_their_own_limits(bert, pooling):
    model = toy_models.save_stack("model", bert, pooling, prompts={"query": "ban: "})
    configure(model, query_length=8, document_length=40)
    true, cache = toy_models.reference(model), Cache("shards", model)
    for method in ("encode", "encode_query", "encode_document"):
        assert gap(getattr(cache, method)(TEXTS), getattr(true, method)(TEXTS)) < 1e-5
    assert {space.spec.max_tokens for space in embedcache.spaces("shards")} == {8, 32, 40}
    documents = Cache("shards", model, prompt_name="document").space
    assert with_prompt_name(documents.spec, documents.origin, "query").max_tokens == 8
    assert Cache("shards", model, prompt_name="query", max_tokens=20).space.spec.max_tokens == 20


def test_a_role_keeps_its_limit_under_the_callers_prompt(bert):
    model = toy_models.save_stack("model", bert, prompts={"query": "ban: "})
    configure(model, query_length=8)
    true, cache = toy_models.reference(model), Cache("shards", model)
    for keywords in ({"prompt": "kol "}, {"prompt": "ban: "}, {"prompt": ""}):
        for method in ("encode_query", "encode_document", "encode"):
            ours, theirs = (getattr(each, method)(TEXTS, **keywords) for each in (cache, true))
            assert gap(ours, theirs) < 1e-5, (method, keywords)
    documents = cache.encode_document(TEXTS, prompt_name="query")
    assert gap(documents, true.encode_document(TEXTS, prompt_name="query")) < 1e-5


def test_a_cache_from_before_these_limits_learns_them_when_the_model_is_loaded(bert):
    model = configure(toy_models.save_stack("model", bert), query_length=8)
    space = Cache("new", model).space
    embedcache.build(
        ["ban"], "shards", space=[Space(space.spec, replace(space.origin, limits=None))]
    )
    queries = Cache("shards", model).encode_query(TEXTS)
    assert gap(queries, toy_models.reference(model).encode_query(TEXTS)) < 1e-5


@pytest.mark.parametrize("pooling", ["mean", "max"], ids=["packed", "reference"])
def test_a_rotary_model_may_go_past_its_positions_up_to_its_own_limit(pooling):
    model = toy_models.save_stack("model", toy_models.save_encoder("base", "qwen3"), pooling)
    configure(model, max_seq_length=100)
    text = " ".join(WORDS * 4)
    space = Cache("new", model).space
    assert space.spec.max_tokens == 66  # As in the spaces that exist.
    SpaceStore(Path("shards"), space.spec, replace(space.origin, positions=66)).record_origin()
    ours = Cache("shards", model, max_tokens=100).encode(text)
    assert gap(ours, toy_models.reference(model).encode(text)) < 1e-5
    with pytest.raises(UsageError, match="takes 4 to 100"):
        Cache("shards", model, max_tokens=101).encode(text)


def test_a_table_of_positions_is_a_hard_limit(bert):
    model = configure(toy_models.save_stack("model", bert), max_seq_length=100)
    with pytest.raises(UsageError, match="takes 4 to 66"):
        Cache("shards", model, max_tokens=67).encode("ban")


def test_a_stored_space_of_documents_gives_queries_their_own_limit(bert):
    model = toy_models.save_stack("model", bert, prompts={"query": "ban: ", "document": "kol: "})
    configure(model, query_length=8, document_length=40)
    embedcache.build(TEXTS[:3], "shards", model, prompt_name="document")
    true, cache = toy_models.reference(model), Cache("shards")
    for keywords in ({}, {"prompt": "mis "}):
        ours, theirs = (each.encode_query(TEXTS, **keywords) for each in (cache, true))
        assert gap(ours, theirs) < 1e-5, keywords


def test_a_client_never_takes_another_roles_limit(bert):
    model = toy_models.save_stack("model", bert, prompts={"query": "ban: ", "other": "kol: "})
    true = toy_models.reference(configure(model, query_length=8))
    with in_process("--model", model) as url, Client(url) as client:
        for method, name in (("query", None), ("query", "query"), ("document", "other")):
            calls = (getattr(each, f"encode_{method}") for each in (client, true))
            assert gap(*(call(TEXTS, prompt_name=name) for call in calls)) < 1e-5
        for call, name in ((client.encode_query, "other"), (client.encode_document, "query")):
            with pytest.raises(UsageError, match="drop prompt_name"):
                call(TEXTS, prompt_name=name)
        with pytest.raises(UsageError, match="drop prompt_name"):
            client.encode(TEXTS, prompt_name="query", task="document")
