"""What `build` itself costs a text, with a model that costs nothing. It caps a GPU's speed."""

import os
import random
import tempfile
import time
from unittest.mock import patch

import numpy as np
import torch
from common import parser, semrel, show, texts_of

import embedcache
from embedcache.encoders.model import Model
from embedcache.encoders.transformer.batch import Budget
from trainers import read_pairs


class FreeModel:
    """Takes batches as large as a GPU's, and answers at once."""

    device, padded, same_length = torch.device("cpu"), False, False

    def __init__(self, width):
        self.budget, self._vectors = Budget(65536), torch.randn(65536, width)

    def __call__(self, batch, picks):
        return {view: self._vectors[: len(rows)] for view, rows in picks.items()}


class FreeTokenizer:
    """Answers from memory after its first round, in which it times the real one."""

    def __init__(self, real):
        self._real, self._answers, self.seconds = real, {}, 0.0

    def encode_batch_fast(self, texts, **keywords):
        if texts[0] not in self._answers:
            started = time.perf_counter()
            self._answers[texts[0]] = self._real.encode_batch_fast(texts, **keywords)
            self.seconds += time.perf_counter() - started
        return self._answers[texts[0]]


def main(arguments):
    rng, sentences = random.Random(0), texts_of(read_pairs(semrel(arguments.data)["train"]))
    texts = list({" ".join(rng.choices(sentences, k=2)) for _ in range(arguments.texts)})
    model = Model(arguments.model, device="cpu")
    encoder = model.load()
    free, tokeniser = FreeModel(encoder.origin.dim), encoder._path.tokeniser
    tokeniser._tokenizer = FreeTokenizer(tokeniser._tokenizer)

    def build():
        """Seconds in all, and the CPU seconds of the thread that feeds the model."""
        with (
            tempfile.TemporaryDirectory(dir=arguments.work) as shards,
            patch("embedcache.builds.build.Model", lambda *_: model),
            patch.object(encoder, "backend", lambda _: free),
        ):
            started = time.thread_time()
            report = embedcache.build(texts, shards, arguments.model)
            assert report.encoded == len(texts)
            return report.seconds, time.thread_time() - started

    build()
    whole, feeding = np.median([build() for _ in range(arguments.rounds)], axis=0)
    with patch("embedcache.store.space.SpaceStore.write", lambda *_: None):
        unwritten = np.median([build()[0] for _ in range(arguments.rounds)])
    times = {
        "the tokenizer, in one thread": tokeniser._tokenizer.seconds,
        "keying, looking up, planning, feeding and checking": unwritten,
        "of that, the feeding thread's CPU time": feeding,
        "all that, with writing and compacting": whole,
    }
    rows = [[name, f"{1e6 * each / len(texts):.1f}"] for name, each in times.items()]
    show(f"{arguments.model}, {len(texts):,} texts", ["", "µs a text"], rows)


if __name__ == "__main__":
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    options = parser(__doc__)
    options.add_argument("--model", default=embedcache.DEFAULT_MODEL)
    options.add_argument("--texts", type=int, default=100_000)
    options.add_argument("--rounds", type=int, default=3)
    main(options.parse_args())
