"""What the benchmarks share."""

import argparse
import json
import os
import random
import statistics
import time
from hashlib import sha256
from pathlib import Path

import embedcache
import trainers
from embedcache.commands.flags import table

# No library reports on its use from here.
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "NNCF_CI": "1", "CI": "true"}

USES = {"train": 1600, "dev": 400}  # CoMeDi's sample, of each language


def parser(doc, data=True, work=True):
    made = argparse.ArgumentParser(description=doc)
    if data:
        made.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    if work:
        made.add_argument("--work", type=Path, required=True, help="a folder for caches and runs")
    return made


def seconds(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def race(contenders, rounds):
    """Median seconds. They take turns, so that a slow spell of the machine hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            times[name].append(seconds(function))
    return {name: statistics.median(each) for name, each in times.items()}


def show(title, header, rows):
    print(f"\n{title}\n{table(header, rows)}", flush=True)


def semrel(data, language="eng"):
    folder = data / "semrel" / language
    names = {"train": "train", "dev": "dev_with_labels", "test": "test_with_labels"}
    paths = {split: folder / f"{language}_{name}.csv" for split, name in names.items()}
    return {split: path for split, path in paths.items() if path.exists()}


def texts_of(*parts):
    return [text for pairs in parts for row in pairs.rows for text in row.texts]


def sample_uses(pairs, limit):
    """Keep about `limit` uses of each language, and every pair that lies among them.

    Encoding is paid by the use, and most uses stand in several pairs.
    """
    kept = set()
    for language in sorted(set(pairs.groups.tolist())):
        rows, own = [row for row in pairs.rows if row.group == language], set()
        random.Random(0).shuffle(rows)
        for row in rows:
            if limit and len(own) >= limit:
                break
            own.update(row.texts)
        kept |= own
    return among(pairs, kept)


def among(pairs, texts):
    return pairs.take([all(text in texts for text in row.texts) for row in pairs.rows])


def without_leaks(train, test):
    leaked = {at for at, _ in trainers.leaks(train, test)}
    return train.take([at not in leaked for at in range(len(train))])


def finished(out, *arguments, **keywords):
    """A run's metrics. It is trained unless this very call, on the same rows, has made it."""

    def named(value):
        return value.digest if isinstance(value, trainers.Pairs) else value

    call = repr([*map(named, arguments), *((name, named(x)) for name, x in keywords.items())])
    command, record = sha256(call.encode()).hexdigest(), out / "run.json"
    if not record.exists() or json.loads(record.read_text())["command"] != command:
        trainers.train(*arguments, out=out, overwrite=True, command=command, **keywords)
    return json.loads(record.read_text())["metrics"]


def encode(texts, encoders, arguments):
    """The spaces of `encoders`, each a model and its flags."""
    shared = {"precision": arguments.precision, "progress": True}
    reports = [
        embedcache.build(texts, arguments.shards, model, **shared | flags)
        for model, flags in encoders
    ]
    return [space for report in reports for space in report.spaces]
