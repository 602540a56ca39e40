"""`train`'s peak memory on 100,000 pairs of 384-d vectors, which take 307 MB."""

import csv

import numpy as np
from common import parser, show
from predict_memory import peak_megabytes

import embedcache

PAIRS, DIM = 100_000, 384


def prepare(folder):
    """Random vectors, and texts of twelve words from a vocabulary of 20,000."""
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in row) for row in random.zipf(1.2, (2 * PAIRS, 12)) % 20_000]
    encoder = embedcache.CustomEncoder(
        lambda batch: random.standard_normal((len(batch), DIM), np.float32),
        name="random",
        version="1",
        dim=DIM,
    )
    embedcache.build(texts, folder / "shards", encoder)
    with open(folder / "pairs.csv", "w", newline="") as file:
        rows = zip(texts[::2], texts[1::2], random.random(PAIRS).round(3), strict=True)
        csv.writer(file).writerows([("text_a", "text_b", "score"), *rows])


def peak(folder, trainer):
    data = "--train", folder / "pairs.csv", "--shards", folder / "shards"
    return [
        trainer,
        peak_megabytes("train", trainer, *data, "--out", folder / "run", "--overwrite"),
    ]


if __name__ == "__main__":
    options = parser(__doc__, data=False)
    options.add_argument("--trainer", nargs="+", default=["linear"])
    arguments = options.parse_args()
    folder = arguments.work / "train-memory"
    if not (folder / "pairs.csv").exists():
        prepare(folder)
    show("Peak memory", ["", "MB"], [peak(folder, name) for name in arguments.trainer])
