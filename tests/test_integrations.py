import numpy as np
import pandas
import pytest
import toy_models
from helpers import hasher, numbered, related_pairs, true_vectors
from langchain_core.vectorstores import InMemoryVectorStore
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from embedcache import Cache, CustomEncoder
from embedcache.integrations.langchain import CacheEmbeddings
from embedcache.integrations.sklearn import CacheTransformer


def test_the_transformer_works_in_a_parallel_grid_search(tmp_path):
    def letters(texts):
        return [[len(text), text.count("a")] for text in texts]

    texts = ["a" * (n % 7) + "b" * (n % 5) + "c" for n in range(35)]
    model = CustomEncoder(letters, name="letters", version="1", dim=2)
    pipeline = make_pipeline(CacheTransformer(tmp_path / "shards", model), Ridge(1e-6))
    search = GridSearchCV(pipeline, {"cachetransformer__normalize": [True, False]}, n_jobs=2)
    search.fit(texts, [text.count("b") for text in texts])
    assert (
        search.best_params_ == {"cachetransformer__normalize": False} and search.best_score_ > 0.99
    )


def test_columns_of_texts_lie_side_by_side():
    table = np.array(numbered(0, 6)).reshape(3, 2)
    transformer = CacheTransformer("shards", hasher())
    assert np.array_equal(
        transformer.fit_transform(table), true_vectors(numbered(0, 6)).reshape(3, 16)
    )
    assert len(transformer.get_feature_names_out()) == 16


def test_the_transformer_refuses_other_columns_than_it_was_fitted_to():
    frame = pandas.DataFrame({"a": numbered(0, 3), "b": numbered(3, 6)})
    transformer = CacheTransformer("shards", hasher()).fit(frame)
    assert list(transformer.feature_names_in_) == ["a", "b"] and transformer.n_features_in_ == 2
    assert transformer.transform(frame).shape == (3, 16)
    for other in (frame[["b", "a"]], frame[["a"]], frame.rename(columns={"b": "c"})):
        with pytest.raises(ValueError, match="feature names should match"):
            transformer.transform(other)
    with pytest.raises(ValueError, match="expecting 1 features"):
        transformer.fit(frame["a"]).transform(frame.to_numpy())


def test_langchain_uses_the_models_query_and_passage_prompts(prompted):
    embeddings, true = CacheEmbeddings(Cache("shards", prompted)), toy_models.reference(prompted)
    assert np.allclose(
        embeddings.embed_query("tut"), true.encode("tut", prompt_name="query"), atol=1e-5
    )
    assert np.allclose(
        embeddings.embed_documents(["tut"]), true.encode(["tut"], prompt_name="passage"), atol=1e-5
    )
    store = InMemoryVectorStore.from_texts(["sar sar sar", "ren ren ren"], embeddings)
    assert store.similarity_search("ren ren ren", k=1)[0].page_content == "ren ren ren"


@pytest.mark.parametrize("function", ["cosine", "dot"])
def test_sentence_transformers_evaluators_score_a_cache_as_they_do_its_model(prompted, function):
    from sentence_transformers.sentence_transformer import evaluation

    true = toy_models.reference(prompted)
    true.similarity_fn_name, true.prompts["document"] = function, "sal: "
    true.save("model", create_model_card=False)
    ids, first, second, scores = map(list, zip(*related_pairs(30, seed=1), strict=True))
    queries, documents = (dict(zip(ids, side, strict=True)) for side in (first, second))
    cache = Cache("shards", "model")
    for kind, *data in (
        (evaluation.EmbeddingSimilarityEvaluator, first, second, scores),
        (evaluation.InformationRetrievalEvaluator, queries, documents, {id: {id} for id in ids}),
    ):
        assert kind(*data)(cache) == pytest.approx(kind(*data)(true), abs=1e-3)
    assert cache.get_embedding_dimension() == true.get_embedding_dimension()
    u, v = cache.encode_query(first), cache.encode_document(second, prompt_name="passage")
    assert np.allclose(u, true.encode_query(first), atol=1e-5)
    assert np.allclose(cache.similarity(u, v), true.similarity(u, v))
    assert np.allclose(cache.similarity_pairwise(u, v), true.similarity_pairwise(u, v))
