"""Encoding speed on a CPU, against sentence-transformers, ONNX Runtime and OpenVINO."""

import copy
import random
import tempfile

import numpy as np
import peers
from common import parser, race, semrel, show, texts_of

from embedcache import Cache, Span
from embedcache.encoders.base import unit
from embedcache.encoders.hub import locate
from embedcache.encoders.loading import load_encoder
from embedcache.encoders.transformer.linear import has_bf16
from embedcache.encoders.transformer.probes import centred_cosine
from embedcache.encoders.transformer.reference import load_model
from embedcache.keys import text_of
from embedcache.spec import DEFAULT_MODEL, Options, make_spec
from trainers import read_pairs
from trainers.evaluation.metrics import spearman

LIMIT = 128
DEFAULT = "sentence-transformers"


def ours(encoder, *options):
    specs = [make_spec(encoder.origin, Options(max_tokens=LIMIT, **each)) for each in options]
    encoder.prepare(specs)

    def encode(texts):
        vectors = np.empty((len(texts), specs[0].dim), np.float32)
        for part in encoder.encode(texts, dict.fromkeys(specs, range(len(texts)))):
            vectors[part.indexes] = part.vectors
        return vectors

    return encode


def speed(name, samples, arguments):
    encoder, model = load_encoder(name, device="cpu"), load_model(locate(name))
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
    if has_bf16():  # Elsewhere bf16 is slower than fp32, for everyone.
        half = copy.deepcopy(model).bfloat16()
        encoders[f"{DEFAULT} bf16"] = lambda t: half.encode(t).astype(np.float32)
        encoders["embedcache bf16"] = ours(encoder, {"precision": "bf16"})
    if not arguments.no_runtimes:
        encoders |= peers.runtimes(model, arguments.work / name, samples["SemRel"][:32])
    for data, texts in samples.items():
        results = {}
        contenders = {
            key: lambda k=key, t=texts, r=results: r.update({k: encoders[k](t)}) for key in encoders
        }
        for encode in encoders.values():
            encode(texts[:2])
        times = race(contenders, arguments.rounds)
        tokens = sum(
            map(len, model.tokenizer(texts, truncation=True, max_length=LIMIT)["input_ids"])
        )
        rows = [
            [
                key,
                f"{len(texts) / t:.1f}",
                f"{times[DEFAULT] / t:.2f}",
                centred_cosine(unit(results[DEFAULT]), unit(results[key])),
                f"{np.abs(unit(results[DEFAULT]) - unit(results[key])).max():.0e}",
            ]
            for key, t in times.items()
        ]
        show(
            f"{name}, {len(texts)} {data} texts, {tokens} tokens",
            ["", "texts/s", "ratio", "centred cosine", "largest difference"],
            rows,
        )


def shared_passes(name, texts):
    encoder = load_encoder(name, device="cpu")
    layers = encoder.origin.layers
    spans = [Span(text, 0, 1) for text in texts[:64]]
    options = [{"pool": pool, "layer": layers - n} for pool in ("mean", "span") for n in range(4)]
    one, eight = ours(encoder, options[0]), ours(encoder, *options)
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
    options.add_argument("--model", nargs="+", default=[DEFAULT_MODEL, "all-MiniLM-L6-v2"])
    options.add_argument(
        "--texts", type=int, nargs=2, default=[400, 400], help="of SemRel and CoMeDi"
    )
    options.add_argument("--rounds", type=int, default=3)
    options.add_argument("--batch-sizes", type=int, nargs="*", default=[8, 16])
    options.add_argument("--no-runtimes", action="store_true")
    options.add_argument("--speed-only", action="store_true")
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
        if not arguments.speed_only:
            shared_passes(name, samples["SemRel"])
            accuracy(name, read_pairs(semrel(arguments.data)["dev"]))
