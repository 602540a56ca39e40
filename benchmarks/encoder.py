"""Encoding speed on a CPU, against sentence-transformers, ONNX Runtime and OpenVINO."""

import random
import tempfile

import numpy as np
import peers
import torch
from common import parser, race, semrel, show, texts_of

from embedcache import Cache, Span
from embedcache.encoders import model_files
from embedcache.encoders.base import unit
from embedcache.encoders.loading import load_encoder
from embedcache.encoders.transformer.probes import centred_cosine
from embedcache.keys import text_of
from embedcache.spec import Options, make_spec
from trainers import read_pairs
from trainers.evaluation.metrics import spearman

LIMIT = 128
DEFAULT = "sentence-transformers"


def ours(encoder, *wishes):
    specs = [make_spec(encoder.origin, Options(max_tokens=LIMIT, **wish)) for wish in wishes]
    encoder.prepare(specs)

    def encode(texts):
        vectors = np.empty((len(texts), specs[0].dim), np.float32)
        for part in encoder.encode(texts, dict.fromkeys(specs, range(len(texts)))):
            vectors[part.indexes] = part.vectors
        return vectors

    return encode


def speed(name, samples, arguments):
    encoder, model = load_encoder(name, device="cpu"), model_files.load_sentence_transformer(name)
    model.max_seq_length = LIMIT
    encoders = {
        DEFAULT: model.encode,
        **{
            f"{DEFAULT}, batches of {n}": lambda t, n=n: model.encode(t, batch_size=n)
            for n in arguments.batch_sizes
        },
        "embedcache": ours(encoder, {}),
        "embedcache int8": ours(encoder, {"precision": "int8"}),
    }
    if not arguments.no_runtimes:
        encoders |= peers.runtimes(model, arguments.work / name, samples["SemRel"][:32])
    width, layers = encoder.origin.hidden, encoder.origin.layers
    left, right, out = (
        torch.randn(2048, width),
        torch.randn(width, 4 * width),
        torch.empty(2048, 4 * width),
    )
    for data, texts in samples.items():
        results = {}
        contenders = {
            key: lambda k=key, t=texts, r=results: r.update({k: encoders[k](t)}) for key in encoders
        }
        for encode in encoders.values():
            encode(texts[:2])
        times = race(
            contenders | {"limit": lambda: [torch.mm(left, right, out=out) for _ in range(12)]},
            arguments.rounds,
        )
        rate = 12 * 2 * left.numel() * right.shape[1] / times.pop("limit")
        tokens = sum(
            map(len, model.tokenizer(texts, truncation=True, max_length=LIMIT)["input_ids"])
        )
        rows = [
            [
                key,
                f"{len(texts) / t:.1f}",
                f"{times[DEFAULT] / t:.2f}",
                centred_cosine(unit(results[DEFAULT]), unit(results[key])),
            ]
            for key, t in times.items()
        ]
        show(
            f"{name}, {len(texts)} {data} texts, {tokens} tokens",
            ["", "texts/s", "ratio", "centred cosine"],
            rows,
        )
        share = tokens * layers * 24 * width**2 / times["embedcache"] / rate
        print(
            f"The exact path runs at {share:.0%} of the {rate / 1e9:.0f} GFLOPS of plain products."
        )

    spans = [Span(text, 0, 1) for text in samples["SemRel"][:64]]
    wishes = [{"pool": pool, "layer": layers - n} for pool in ("mean", "span") for n in range(4)]
    one, eight = ours(encoder, wishes[0]), ours(encoder, *wishes)
    times = race({"one": lambda: one(spans), "eight": lambda: eight(spans)}, 5)
    print(f"Four layers, two poolings: {times['eight'] / times['one']:.2f} times the cost of one.")


def accuracy(name, pairs):
    scores = []
    for precision in ("fp32", "int8"):
        with tempfile.TemporaryDirectory() as folder:
            vectors = Cache(folder, name, precision=precision, normalize=True).encode(
                texts_of(pairs)
            )
        scores.append(spearman((vectors[::2] * vectors[1::2]).sum(axis=1), pairs.labels))
    print(
        f"{name}: Spearman on SemRel English dev is {scores[0]:.4f}, and {scores[1]:.4f} in int8."
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument(
        "--model", nargs="+", default=["all-MiniLM-L6-v2", "FacebookAI/xlm-roberta-base"]
    )
    options.add_argument(
        "--texts", type=int, nargs=2, default=[256, 96], help="of SemRel and CoMeDi"
    )
    options.add_argument("--rounds", type=int, default=3)
    options.add_argument("--batch-sizes", type=int, nargs="*", default=[8, 16])
    options.add_argument("--no-runtimes", action="store_true")
    arguments = options.parse_args()
    sources = {
        "SemRel": semrel(arguments.data)["train"],
        "CoMeDi": arguments.data / "comedi/subtask1/dev",
    }
    samples = {
        data: random.Random(0).sample(sorted(set(map(text_of, texts_of(read_pairs(path))))), count)
        for (data, path), count in zip(sources.items(), arguments.texts, strict=True)
        if count
    }
    for name in arguments.model:
        speed(name, samples, arguments)
        accuracy(name, read_pairs(semrel(arguments.data)["dev"]))
