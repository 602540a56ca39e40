"""`train`'s peak memory on 100,000 pairs of 384-d vectors, which take 307 MB."""

import csv
import os
import subprocess
import sys

import numpy as np
from common import parser, show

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
    words = ["train", trainer, "--train", "pairs.csv", "--out", "run", "--overwrite"]
    process = subprocess.Popen(
        [sys.executable, "-m", "embedcache", *words], cwd=folder, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return [trainer, round(usage.ru_maxrss * 1024 / 1e6)]


if __name__ == "__main__":
    options = parser(__doc__, data=False)
    options.add_argument("--trainer", nargs="+", default=["cosine", "linear", "kernel", "mlp"])
    arguments = options.parse_args()
    folder = arguments.work / "train-memory"
    if not (folder / "pairs.csv").exists():
        prepare(folder)
    show("Peak memory", ["", "MB"], [peak(folder, name) for name in arguments.trainer])
