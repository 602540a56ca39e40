"""A forked child, as multiprocessing and a DataLoader make, goes on with what its parent used."""

import os

import pytest
from helpers import python
from servers import in_thread

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")

PRELUDE = """
from helpers import *
from embedcache import Client, Index, Upstream

def in_children(check, count=1):
    for number in range(count):
        if not os.fork():
            signal.alarm(30)
            os._exit(0 if check(number) else 2)
    print(*(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(count)))
"""
TWO_THREADS = {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}


def test_a_child_does_not_wait_for_its_parents_threads(bert):
    code = """
texts = numbered(0, 3000)
hashed_cache("hashed").encode(texts)
index = Index(hashed_cache("hashed"))
hits = index.search(texts[:100])
in_children(lambda _: index.search(texts[:100]) == hits)

import torch
cache = Cache("shards", sys.argv[1], device="cpu")
true = cache.encode(texts[:100], keep=False)
in_children(lambda _: np.allclose(cache.encode(texts[:100]), true, atol=1e-5))
print(torch.get_num_threads() == min(2, os.cpu_count()))
"""
    assert python(PRELUDE + code, bert, env=TWO_THREADS).split() == ["0", "0", "True"]


@pytest.mark.parametrize(
    "encoder", ["Client(url)", "Cache('paid', Upstream(url + '/v1', 'hasher'), normalize=True)"]
)
def test_children_never_read_each_others_replies(encoder):
    code = f"""
url = sys.argv[1]
encoder = {encoder}
encoder.encode("a first text, whose connection stays open")

def check(child):
    texts = numbered(30 * child, 30 * child + 30)
    found = np.array([encoder.encode(text, normalize_embeddings=True) for text in texts])
    true = true_vectors(texts)
    return np.allclose(found, true / np.linalg.norm(true, axis=1, keepdims=True), atol=1e-6)

in_children(check, 3)
"""
    with in_thread() as (url, _):
        assert python(PRELUDE + code, url).split() == ["0", "0", "0"]
