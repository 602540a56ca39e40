"""Peak memory of `predict`, with a `cosine` run over 60,000 cached random 384-d vectors."""

import csv
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import show

import embedcache
import trainers

# A child's peak starts from its parent's, so a small process stands between the two.
MEASURE = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "embedcache", *sys.argv[1:]], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def peak_megabytes(*words):
    peak = int(subprocess.check_output([sys.executable, "-c", MEASURE, *words]))
    return round(peak * (1 if sys.platform == "darwin" else 1024) / 1e6)


def write_pairs(path, texts, count):
    rng = random.Random(0)
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text_a", "text_b", "score"])
        writer.writerows((n, *rng.sample(texts, 2), rng.random()) for n in range(count))
    return path


def measure(folder):
    rng, run = np.random.default_rng(0), folder / "run"
    encoder = embedcache.CustomEncoder(
        lambda texts: rng.random((len(texts), 384), np.float32), name="random", version="1", dim=384
    )
    texts = [f"sentence number {n} about something or other" for n in range(60_000)]
    embedcache.build(texts, folder / "shards", encoder)
    train = write_pairs(folder / "train.csv", texts, 1000)
    trainers.train("cosine", train, shards=folder / "shards", out=run)
    for count in (30_000, 300_000):
        data = write_pairs(folder / "data.csv", texts, count)
        yield [f"{count:,}", peak_megabytes("predict", run, data, "--out", folder / f"{count}.csv")]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        show("predict", ["pairs", "peak MB"], list(measure(Path(scratch))))
