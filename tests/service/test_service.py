"""Real clients against a real server on loopback."""

import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import openai
import pytest
import toy_models
from helpers import assert_sound, cli, hashed_cache, numbered, true_vectors, wait_for
from huggingface_hub import InferenceClient
from servers import command, in_process, in_thread

import embedcache
from embedcache import Cache, Client, MissingVectors, Span
from embedcache.encoders.base import unit
from embedcache.service.limits import Limits
from embedcache.service.state import Service
from embedcache.spec import Options
from trainers import Scorer

TEXTS = ["ban kol", "mis tut sar"]
KEY = {"authorization": "Bearer key"}


@pytest.fixture(scope="module")
def served(tmp_path_factory, prompted, corpus, run):
    shards = tmp_path_factory.mktemp("served")
    models = [
        "--model",
        prompted,
        "--model",
        corpus / "words",
        "--alias",
        f"text-embedding-3-small={prompted}",
    ]
    with in_process("--shards", shards, *models, "--run", run, "--api-key", "key") as url:
        yield url, shards


@pytest.fixture
def hugging_face_client(served, monkeypatch):
    """Its offline mode, which the quick tests set, would refuse our own server on loopback too."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    return lambda path: InferenceClient(served[0] + path, api_key="key")


def test_the_openai_client(served, prompted, corpus):
    client = openai.OpenAI(base_url=served[0] + "/v1", api_key="key")
    true = toy_models.reference(prompted).encode(TEXTS)

    def embed(**keywords):
        answer = client.embeddings.create(
            **{"model": "text-embedding-3-small", "input": TEXTS} | keywords
        )
        return np.array([item.embedding for item in answer.data]), answer

    first, answer = embed()
    assert np.allclose(first, unit(true), atol=1e-5) and answer.usage.total_tokens == 9
    assert np.allclose(embed(encoding_format="float")[0], first, atol=1e-7)
    assert np.allclose(embed(dimensions=4)[0], unit(true[:, :4]), atol=1e-5)
    assert embed(model=str(corpus / "words"), input="ban")[0].shape == (1, 24)
    assert len(client.models.list().data) == 3
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        embed(input=[[101, 202]])
    with pytest.raises(openai.NotFoundError):
        embed(model=str(corpus))
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


@pytest.mark.parametrize("path", ["", "/embed"])
def test_the_hugging_face_client(hugging_face_client, prompted, path):
    client, true = hugging_face_client(path), toy_models.reference(prompted)
    assert np.allclose(client.feature_extraction("ban"), unit(true.encode(["ban"])), atol=1e-5)
    raw = client.feature_extraction("ban", normalize=False, prompt_name="query")
    assert np.allclose(raw, true.encode(["ban"], prompt_name="query"), atol=1e-5)


def test_the_service_and_build_see_each_others_vectors(served, prompted):
    cache = Cache(served[1], prompted)
    with Client(served[0], api_key="key", batch_size=3) as client:
        built = cache.encode(numbered(0, 8))
        assert np.array_equal(client.get(numbered(0, 8)), built)
        with pytest.raises(MissingVectors) as caught:
            client.get([*numbered(0, 4), "new"])
        assert caught.value.indexes == [4] and client.encode([]).shape == (0, 32)
        first = client.encode("only over http")
    wait_for(lambda: cache.contains(["only over http"]).all())
    assert np.array_equal(cache.get("only over http"), first)
    hits = httpx.post(served[0] + "/search", json={"query": "TEXT 3", "k": 2}, headers=KEY).json()[
        "hits"
    ]
    assert hits[0]["text"] == "text 3" and len(hits) == 2


def test_scores_health_metrics_and_the_openapi_page(served, run):
    with httpx.Client(base_url=served[0]) as http:
        scores = http.post("/score", json={"pairs": [TEXTS]}, headers=KEY).json()["scores"]
        assert scores == pytest.approx(Scorer.load(run, keep=False).score([TEXTS]), abs=1e-4)
        assert [http.get(path).status_code for path in ("/health", "/docs", "/metrics")] == [
            200,
            200,
            401,
        ]
        assert {"/v1/embeddings", "/score", "/health"} <= set(
            http.get("/openapi.json").json()["paths"]
        )
        metrics = http.get("/metrics", headers=KEY).text
    assert all(
        f"embedcache_{name}" in metrics for name in ("hit_rate", "queue", "request_seconds_bucket")
    )


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/v1/embeddings", b'{"input": ["a", ""]}', 400, "text 1"),
        ("/v1/embeddings", b'{"input": ["a", "\\ud83d"]}', 400, "text 1: character 0 is a lone"),
        ("/v1/embeddings", b'{"input": "a", "dimensions": 99}', 400, "from 1 to 32"),
        ("/v1/embeddings", b'{"input": "a", "model": []}', 404, "no such model"),
        ("/v1/embeddings", b'{"input": [%s"a"]}' % (b'"a",' * 2048), 400, "more than 2048"),
        ("/v1/embeddings", b"[" * 5000, 400, "JSON object"),
        ("/embed", b'{"inputs": "a", "prompt_name": {}}', 400, "no such prompt"),
        (
            "/embed",
            b'{"inputs": "%s", "truncate": false}' % (b"a " * 40),
            413,
            "more than 32 tokens",
        ),
        ("/vectors", b'{"texts": [{"text": "a", "start": 0, "end": 5}]}', 400, "outside its text"),
        ("/score", b'{"pairs": [["a"]]}', 400, "two texts"),
        ("/search", b'{"query": "a", "k": true}', 400, "type int"),
        ("/similarity", b'{"inputs": "a"}', 422, "inputs: expected an object"),
        ("/similarity", b'{"inputs": {"sentences": ["a"]}}', 422, "source_sentence: field"),
        (
            "/similarity",
            b'{"inputs": {"source_sentence": "a", "sentences": ["b", 1]}}',
            422,
            "sentences, text 1: expected the type str",
        ),
        ("/tokenize", b'{"inputs": []}', 422, "not empty"),
        ("/tokenize", b'{"inputs": "%s"}' % (b"a" * 250_001), 413, "split it"),
    ],
    ids=range(16),
)
def test_bad_requests_are_refused_in_their_protocols_form(served, path, body, status, words):
    response = httpx.post(served[0] + path, content=body, headers=KEY)
    assert response.status_code == status and words in response.text
    answer = response.json()
    assert (
        "error_type" in answer
        if path in ("/embed", "/similarity", "/tokenize")
        else list(answer["error"]) == ["message", "type", "param", "code"]
    )


def test_hits_pass_waiting_misses_which_share_batches_until_the_queue_is_full():
    hashed_cache("shards").encode("hit")
    gate, batches = threading.Event(), []

    def slow(texts):
        batches.append(texts)
        assert gate.wait(60)
        return true_vectors(texts)

    with (
        in_thread(slow, queue=4) as (url, service),
        ThreadPoolExecutor(8) as pool,
        Client(url, retries=0) as client,
    ):
        waiting = [pool.submit(client.encode, "first")]
        wait_for(lambda: batches)
        asked = ["first", "a", "a", "b", "c"]
        waiting += [pool.submit(client.encode, text) for text in asked]
        wait_for(lambda: service.metrics.misses == 6)
        assert np.array_equal(client.encode("hit"), true_vectors(["hit"])[0])
        assert httpx.post(url + "/embed", json={"inputs": "d"}).json()["error_type"] == "overloaded"
        patient = pool.submit(Client(url).encode, "d")
        wait_for(lambda: service.metrics.misses >= 8)
        gate.set()
        results = [each.result() for each in (*waiting, patient)]
        assert np.array_equal(results, true_vectors(["first", *asked, "d"]))
    assert list(map(sorted, batches)) == [["first"], ["a", "b", "c"], ["d"]]
    assert Cache("shards").contains([*asked, "d"]).all()


def test_one_bad_text_fails_only_its_own_request_and_stays_out_of_the_log(caplog):
    gate = threading.Event()

    def fragile(texts):
        assert gate.wait(60)
        if "poison" in texts:
            raise ValueError(texts)
        return true_vectors(texts)

    with in_thread(fragile) as (url, service), ThreadPoolExecutor(4) as pool:
        calls = [
            pool.submit(httpx.post, url + "/embed", json={"inputs": t})
            for t in ("a", "b", "poison", "c")
        ]
        wait_for(lambda: service.metrics.misses == 4)
        gate.set()
        assert [call.result().status_code for call in calls] == [200, 200, 500, 200]
    assert "ValueError" in caplog.text and "poison" not in caplog.text


def test_the_client_splits_to_fit_limits_and_a_full_cache_goes_on_answering():
    texts = numbered(0, 900)
    with (
        in_thread(body_bytes=2000, inputs=100, cache_bytes=40000) as (url, _),
        Client(url) as client,
    ):
        assert httpx.post(url + "/embed", content=iter([b" " * 1500] * 2)).status_code == 413
        assert np.array_equal(client.encode(texts), true_vectors(texts))
    [space] = embedcache.info("shards")["spaces"]
    assert 0 < space["vectors"] < 900 and space["bytes"] <= 40000


def test_a_failing_disk_does_not_stop_the_answers(monkeypatch, caplog):
    monkeypatch.setattr("embedcache.service.lanes.FLUSH_SECONDS", 0)
    with in_thread() as (url, service), Client(url) as client:
        Path("shards").mkdir()
        Path("shards", service.models["hasher"].space.id).symlink_to("nowhere")
        for text in numbered(0, 20):
            assert np.array_equal(client.encode(text), true_vectors([text])[0])
    assert "cannot write" in caplog.text


def test_sigterm_commits_and_read_only_needs_no_model(corpus):
    shutil.copytree(corpus / "words", "words")
    with command("--model", "words") as (url, process):
        first = Client(url).encode(["ban secret", Span("kol", 0, 1)])
        process.terminate()
        assert process.wait(60) == 0 and "secret" not in process.stderr.read()
    shutil.rmtree("words")
    with in_process("--read-only") as url:
        assert np.array_equal(Client(url).encode(["ban secret", "kol"]), first)
        with pytest.raises(MissingVectors):
            Client(url).encode("new")
    assert_sound("shards")


def test_another_address_needs_a_key():
    assert "--api-key" in cli("serve", "--host", "0.0.0.0", code=2).err


def test_the_client_gives_up_on_a_server_that_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Client(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05, retries=1)
        with pytest.raises(embedcache.EmbedcacheError, match=r"in 2 tries \(ReadTimeout"):
            client.encode("a")


def test_a_prompted_twin_never_becomes_the_default_model(prompted):
    cache = Cache("shards", prompted)
    cache.encode("ban"), cache.encode("ban", prompt_name="query")
    settings = {"options": Options(), "aliases": {}, "limits": Limits(), "read_only": True}
    service = Service(cache.shards, **settings)
    assert service.find(None).space.id == service.find(prompted).space.id == cache.space.id
    cache.encode("ban", truncate_dim=4)
    with pytest.raises(Exception, match="name a model"):
        Service(cache.shards, **settings).find(None)


def test_langchain_over_a_client_uses_the_models_prompts(served, prompted):
    from embedcache.integrations.langchain import CacheEmbeddings

    remote = CacheEmbeddings(Client(served[0], api_key="key")).embed_query("tut")
    assert np.allclose(
        remote, CacheEmbeddings(Cache("shards", prompted)).embed_query("tut"), atol=1e-5
    )


def test_the_client_takes_the_keywords_that_a_cache_takes(served, prompted, corpus):
    cache = Cache("shards", prompted)
    with Client(served[0], api_key="key") as client:
        for keywords in (
            {"sentences": TEXTS, "chunk_size": 1, "precision": None},
            {"inputs": TEXTS, "device": "cpu", "convert_to_tensor": True},
            {"texts": TEXTS, "task": "query", "prompt_name": "query"},
        ):
            assert np.allclose(client.encode(**keywords), cache.encode(**keywords), atol=1e-5)
        assert np.allclose(client.encode_query(TEXTS), cache.encode_query(TEXTS), atol=1e-5)
        assert np.allclose(client.encode_document(TEXTS), cache.encode_document(TEXTS), atol=1e-5)
        for keywords in ({"keep": False}, {"task": "query"}, {"inputs": "a"}, {"device": ["cpu"]}):
            with pytest.raises(embedcache.UsageError):
                client.encode(TEXTS, **keywords)
    with Client(served[0], str(corpus / "words"), api_key="key") as plain:
        assert np.array_equal(plain.encode(TEXTS, task="query"), plain.encode(TEXTS))


def test_a_refused_client_never_goes_on_without_its_prompt(served):
    with Client(served[0]) as client, pytest.raises(embedcache.EmbedcacheError, match="API key"):
        client.encode_query("ban")


def test_both_protocols_routes(served, prompted):
    client = openai.OpenAI(base_url=served[0], api_key="key")
    assert len(client.embeddings.create(model=str(prompted), input="ban").data[0].embedding) == 32
    assert client.models.retrieve(str(prompted)).id == client.models.list().data[0].id
    with httpx.Client(base_url=served[0]) as http:
        assert [http.get(path).status_code for path in ("/", "/ping", "/info")] == [200, 200, 401]
        assert http.post("/", json={"inputs": "ban"}).status_code == 401
        http.headers["authorization"] = "bearer key"
        info, unknown = http.get("/info").json(), http.get("/nothing")
        assert http.get("/v1/models/nothing").json()["error"]["code"] == "model_not_found"
        nulls = dict.fromkeys(("model", "dimensions", "normalize", "truncation_direction", "more"))
        [vector] = http.post("/embed", json={"inputs": "ban", **nulls}).json()
    assert np.linalg.norm(vector) == pytest.approx(1)
    assert info["model_type"] == {"embedding": {"pooling": "mean"}}
    assert (info["model_dtype"], info["max_input_length"]) == ("float32", 32)
    assert unknown.status_code == 404 and "POST /v1/embeddings" in unknown.text


@pytest.mark.parametrize("name", ["text-embeddings-inference", ""])
def test_the_names_that_mean_any_model_get_the_default(served, prompted, name):
    with httpx.Client(base_url=served[0], headers=KEY) as http:
        named = http.post("/v1/embeddings", json={"input": "ban", "model": name}).json()
        assert named == http.post("/v1/embeddings", json={"input": "ban"}).json()
        body = {"query": "ban", "texts": TEXTS}
        by_the_run = http.post("/rerank", json=body).json()
        assert http.post("/rerank", json=body | {"model": name}).json() == by_the_run
    assert named["model"] == str(prompted)


def test_liveness_answers_head_without_a_key(served):
    assert [httpx.head(served[0] + p).status_code for p in ("/", "/ping", "/health")] == [200] * 3


def test_similarity_gives_cosines_in_order(served, hugging_face_client, prompted):
    model = toy_models.reference(prompted)
    client = hugging_face_client("/similarity")
    true = unit(model.encode(["tut", *TEXTS]))
    assert client.sentence_similarity("tut", TEXTS) == pytest.approx(true[1:] @ true[0], abs=1e-5)
    inputs = {"source_sentence": "tut", "sentences": TEXTS}
    body = {"inputs": inputs, "parameters": {"prompt_name": "query"}}
    true = unit(model.encode(["tut", *TEXTS], prompt_name="query"))
    answer = httpx.post(served[0] + "/similarity", json=body, headers=KEY).json()
    assert answer == pytest.approx(true[1:] @ true[0], abs=1e-5)


def test_tokenize_gives_every_token_with_its_bytes(served, prompted, corpus):
    tokenizer, long = toy_models.reference(prompted).tokenizer, "kol " * 50
    with httpx.Client(base_url=served[0], headers=KEY) as http:
        first, second = http.post("/tokenize", json={"inputs": ["日 BAN", long]}).json()
        body = {"inputs": "tut", "add_special_tokens": False, "prompt_name": "passage"}
        [bare] = http.post("/tokenize", json=body).json()
        words = http.post("/tokenize", json={"inputs": "a", "model": str(corpus / "words")})
    assert [token.pop("id") for token in first] == tokenizer("日 BAN").input_ids
    assert first == [
        {"text": tokenizer.cls_token, "special": True, "start": None, "stop": None},
        {"text": "日", "special": False, "start": 0, "stop": 3},
        {"text": "BAN", "special": False, "start": 4, "stop": 7},
        {"text": tokenizer.sep_token, "special": True, "start": None, "stop": None},
    ]
    assert len(second) == 52 and [token["text"] for token in bare] == ["mis", ":", "tut"]
    assert words.status_code == 424


def test_rerank_takes_an_empty_text(served, prompted):
    for model in (None, str(prompted)):
        body = {"query": "ban", "texts": ["", "ban"], "model": model}
        ranks = httpx.post(served[0] + "/rerank", json=body, headers=KEY).json()
        assert [rank["index"] for rank in ranks] == [1, 0]


def test_the_openapi_page_has_schemas_whose_examples_work(served):
    page = httpx.get(served[0] + "/openapi.json").json()
    for path, verbs in page["paths"].items():
        if "post" in verbs and path != "/predict":
            name = verbs["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"]
            schema = page["components"]["schemas"][name.rpartition("/")[2]]
            [example] = schema["examples"]
            assert {*schema.get("required", ())} <= {*example} <= {*schema["properties"]}
            assert httpx.post(served[0] + path, json=example, headers=KEY).is_success
