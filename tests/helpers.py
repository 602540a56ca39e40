"""Small real things for the tests: a deterministic encoder, data sets, and the command line."""

import contextlib
import csv
import hashlib
import io
import json
import logging
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import embedcache
from embedcache import Cache, CustomEncoder

ROOT = Path(__file__).parent.parent
ENV = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
DIM = 8
WORDS = [a + b for a in ("ba", "ko", "mi", "tu", "re", "sa") for b in ("n", "l", "s", "t", "r")]


def true_vectors(texts, dim=DIM):
    rows = [np.frombuffer(hashlib.shake_128(t.encode()).digest(dim), np.int8) for t in texts]
    return np.array(rows, np.float32).reshape(len(texts), dim) / 128


def hasher(calls=None, dim=DIM, version="1"):
    def encode(texts):
        if calls is not None:
            calls.extend(texts)
        return true_vectors(texts, dim)

    return CustomEncoder(encode, name="hasher", version=version, dim=dim)


def hashed_cache(folder, calls=None, **keywords):
    return Cache(folder, hasher(calls), **keywords)


def numbered(start, stop):
    return [f"text {number}" for number in range(start, stop)]


def shard_files(folder):
    return sorted(Path(folder).glob("*/*.h5"))


def assert_sound(folder):
    report = embedcache.verify(folder)
    assert report["ok"], report


def flip(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x40]))


def related_pairs(count, seed):
    """Pairs that share more words the higher their score, from 0 to 5."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        words, shared = rng.sample(WORDS, 10), number % 6
        second = words[:shared] + words[5 : 10 - shared]
        rng.shuffle(second)
        rows.append(
            (f"p{seed}-{number}", " ".join(words[:5]), " ".join(second), shared + rng.random() / 5)
        )
    return rows


def write_csv(path, rows, header=("id", "text_a", "text_b", "score"), **dialect):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([header, *rows] if header else rows)
    return path


def read_csv(path, **dialect):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, **dialect))


def write_comedi(folder, seed, lemmas=6, subtask=2, labels=True):
    """Votes are high where the word after the target is shared, and noisy in between."""
    rng, uses, pairs = random.Random(seed), [], []
    for lemma in rng.sample(WORDS, lemmas):
        senses = rng.sample(WORDS, 3)
        own = []
        for number in range(8):
            before = f'"{rng.choice(WORDS)}" '
            context = f"{before}{lemma} {' '.join([senses[number % 3]] * 4)} {rng.choice(WORDS)}"
            own.append(f"{lemma}-{seed}-{number}")
            uses.append((own[-1], lemma, context, f"{len(before)}:{len(before) + len(lemma)}"))
        for a in range(8):
            for b in range(a):
                same = a % 3 == b % 3
                votes = [4 if same else rng.choice([1, 1, 2, 3]) for _ in range(3)]
                gaps = [abs(votes[i] - votes[i - 1]) for i in range(3)]
                label = sorted(votes)[1] if subtask == 1 else sum(gaps) / 3
                pairs.append((own[a], own[b], lemma, label, str(votes + [0] * (b == 1))))
    tabs = {"delimiter": "\t"}
    write_csv(
        folder / "uses.tsv",
        uses,
        ("identifier", "lemma", "context", "indices_target_token"),
        **tabs,
    )
    columns = ("identifier1", "identifier2", "lemma")
    write_csv(folder / "instances.tsv", [pair[:3] for pair in pairs], columns, **tabs)
    if labels:
        name = "median_cleaned" if subtask == 1 else "mean_disagreement_cleaned"
        write_csv(folder / "labels.tsv", pairs, (*columns, name, "judgments"), **tabs)
    return folder


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(*words, code=0, stdin=b""):
    """Run the real entry point in this process, which spares each call the import of torch."""
    from embedcache.commands.main import main

    out, err, before = io.StringIO(), io.StringIO(), sys.stdin
    handler = signal.getsignal(signal.SIGTERM)
    sys.stdin = io.TextIOWrapper(io.BytesIO(stdin))
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            main([str(word) for word in words])
    except SystemExit as end:
        result = Result(end.code or 0, out.getvalue(), err.getvalue())
    finally:
        sys.stdin = before
        signal.signal(signal.SIGTERM, handler)
        for logger in map(logging.getLogger, ("embedcache", "trainers")):
            logger.handlers, logger.propagate = [], True
    assert result.code == code, result
    assert "--debug to see where" not in result.err, result.err
    return result


def spawn(*words, env=None, **keywords):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, words)]
    return subprocess.Popen(command, env=os.environ | ENV | (env or {}), **pipes | keywords)


def python(code, *arguments, **keywords):
    process = spawn("-c", code, *arguments, **keywords)
    out, err = process.communicate(timeout=240)
    assert process.returncode == 0, err
    return out


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result
