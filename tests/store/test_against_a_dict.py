import shutil
import tempfile
from pathlib import Path

import numpy as np
from helpers import assert_sound, hasher
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import embedcache
from embedcache.keys import keys_of
from embedcache.spec import Options, make_spec
from embedcache.store.space import Rows, SpaceStore

TEXTS = ["", " ", "\0", "a\0", "é", "e\u0301", "🙂", *map(str, range(17))]
ORIGIN = hasher(dim=2).origin
SPEC = make_spec(ORIGIN, Options())
some_texts = st.lists(st.sampled_from(TEXTS), min_size=1, max_size=8)


def write(store, keys, value, texts):
    count = len(keys)
    store.write(
        Rows(keys, np.full((count, 2), value), np.full(count, value), np.zeros(count), texts)
    )


class Store(RuleBasedStateMachine):
    """Each write has a value of its own, so that the first one must be seen to win."""

    def __init__(self):
        super().__init__()
        self.root, self.expected, self.writes = Path(tempfile.mkdtemp()), {}, 0
        self.watcher = SpaceStore(self.root, SPEC, ORIGIN)
        self.reopen(True, True)

    @rule(mmap=st.booleans(), compact=st.booleans())
    def reopen(self, mmap, compact):
        self.store = SpaceStore(self.root, SPEC, ORIGIN, mmap=mmap, compact=compact)

    @rule(batches=st.lists(some_texts, min_size=1, max_size=4))
    def write(self, batches):
        for texts in batches:
            self.writes += 1
            write(self.store, keys_of(texts, False), self.writes, [text.encode() for text in texts])
            self.expected = dict.fromkeys(texts, self.writes) | self.expected

    @rule(texts=some_texts)
    def remove(self, texts):
        gone = {text for text in texts if self.expected.pop(text, None)}
        assert embedcache.remove(self.root, texts=texts)["removed"] == len(gone)

    @rule(texts=some_texts)
    def prune_to_texts(self, texts):
        if kept := {text: self.expected[text] for text in texts if text in self.expected}:
            report = embedcache.prune(self.root, keep=texts)
            assert (report["removed"], report["kept"]) == (
                len(self.expected) - len(kept),
                len(kept),
            )
            self.expected = kept

    @rule(texts=some_texts, spare=st.integers(0, 600))
    def prune_to_size(self, texts, spare):
        """As the service evicts. Rows of one write are equally old, so any of them may go."""
        keep = texts if self.expected.keys() & texts else None
        least = embedcache.prune(self.root, keep=keep, max_size=0, dry_run=True)["bytes_after"]
        report = embedcache.prune(self.root, keep=keep, max_size=least + spare)
        hit = self.watcher.read(keys_of(list(self.expected), False)).hit
        gone = {text for text, there in zip(self.expected, hit, strict=True) if not there}
        newest_gone = max((self.expected.pop(text) for text in gone), default=0)
        assert all(age >= newest_gone for text, age in self.expected.items() if text not in texts)
        assert not gone & {*texts} and report["removed"] == len(gone)
        assert report["bytes_after"] <= least + spare

    @rule()
    def compact(self):
        assert embedcache.compact(self.root)["shards_after"] <= 1

    @invariant()
    def agrees(self):
        keys, wanted = keys_of(TEXTS, False), [self.expected.get(text, 0) for text in TEXTS]
        for store in (self.store, self.watcher):
            found = store.read(keys)
            assert np.where(found.hit, found.vectors[:, 0], 0).tolist() == wanted
            singles = [store.read_one(key.tobytes()) for key in keys]
            assert [row.tokens if row else 0 for row in singles] == wanted
        assert self.store.texts(keys) == [t.encode() if t in self.expected else None for t in TEXTS]

    def teardown(self):
        assert_sound(self.root)
        shutil.rmtree(self.root)


TestStore = Store.TestCase
TestStore.settings = settings(max_examples=15, stateful_step_count=20)


def test_keys_that_share_a_prefix_or_end_in_zeros_stay_apart(tmp_path, caplog):
    store, keys = SpaceStore(tmp_path, SPEC, ORIGIN), np.zeros((12, 16), np.uint8)
    keys[:, 8] = range(12)
    for value in range(11):
        write(store, keys[value : value + 1], value, [b""])
    embedcache.compact(tmp_path)
    for asked in (keys, keys[9:]):
        found = store.read(asked)
        assert found.hit.tolist() == [True] * (len(asked) - 1) + [False]
        assert found.vectors[:-1, 0].tolist() == asked[:-1, 8].tolist()
    assert not caplog.text
