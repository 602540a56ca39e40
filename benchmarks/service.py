"""The service on loopback: hits, hits behind misses, misses, and a crash under load."""

import asyncio
import base64
import json
import random
import tempfile
from collections import Counter
from itertools import cycle
from pathlib import Path

import numpy as np
import uvloop
from common import parser, semrel, show, texts_of
from traffic import client, embed, rate, request, server

import embedcache
from embedcache.encoders.base import unit
from trainers import read_pairs

EMPTY = """
import logging, fastapi
from embedcache.service.server import run
logging.basicConfig(level="INFO")
app = fastapi.FastAPI()
@app.post("/v1/embeddings")
async def empty():
    return fastapi.Response(b"{}", media_type="application/json")
run(app, "127.0.0.1", 0)
"""


async def speeds(port, empty_port, cached, new, build):
    singles = [embed(text) for text in cached]
    batches = [embed(random.Random(n).choices(cached, k=256)) for n in range(50)]
    print(f"Batches of 256: {256 * await rate(port, cycle(batches), 4, 4):,.0f} vectors/s")
    rounds = [[await rate(at, cycle(singles), 1, 8) for at in (port, empty_port)] for _ in range(5)]
    ours, empty = np.median(rounds, axis=0)
    print(f"Single texts: {ours:,.0f}/s, {ours / empty:.0%} of an empty route's {empty:,.0f}/s")

    alone = await client(port, cycle(singles), 3, pause=0.002)
    misses = (embed(next(new)) for _ in range(10000))
    behind, _ = await asyncio.gather(
        client(port, cycle(singles), 5, pause=0.002), rate(port, misses, 5, 32)
    )
    rows = [
        [name, *(f"{t:.2f}" for t in 1000 * np.percentile(times, [50, 99]))]
        for name, times in (("idle", alone), ("encoder saturated", behind))
    ]
    show("Latency of a hit", ["", "median ms", "p99 ms"], rows)

    ratios = []
    for _ in range(3):
        texts = [next(new) for _ in range(320)]
        ratios.append((await rate(port, map(embed, texts), 60, 32), build(texts)))
    served, built = np.median(ratios, axis=0)
    print(
        f"New texts from 32 clients: {served:.1f}/s, {served / built:.0%} of build's {built:.1f}/s"
    )


async def mixed_load(process, port, cached, new, seen, statuses, kill):
    """Every answer is held to all earlier answers for its text."""
    choose = random.Random(len(seen))

    def requests():
        while True:
            kind = choose.random()
            if kind < 0.1:
                yield request(choose.choice([b"{", b'{"input": [[1]]}', b'{"input": "\\ud83d"}']))
            else:
                yield embed([next(new)] if kind < 0.11 else choose.choices(cached, k=4))

    def check(sent, status, body):
        statuses[status] += 1
        if status == 200:
            texts = json.loads(sent.partition(b"\r\n\r\n")[2])["input"]
            for text, item in zip(texts, json.loads(body)["data"], strict=True):
                vector = np.frombuffer(base64.b64decode(item["embedding"]), "<f4")
                assert np.allclose(seen.setdefault(text, vector), vector, atol=1e-5)

    load = asyncio.gather(
        *(client(port, requests(), 15, check) for _ in range(8)), return_exceptions=True
    )
    memory = []
    for _ in range(7):
        await asyncio.sleep(2)
        memory.append(
            int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096 // 10**6
        )
    if kill:
        process.kill()
    expected = (list, ConnectionError, asyncio.IncompleteReadError) if kill else list
    assert all(isinstance(outcome, expected) for outcome in await load)
    print(f"Resident MB every 2 s: {memory}")


def main(arguments, folder):
    texts = sorted(set(texts_of(read_pairs(semrel(arguments.data)["train"]))))
    random.Random(0).shuffle(texts)
    cached, new = texts[:500], iter(texts[500:])
    cache = embedcache.Cache(folder / "shards", arguments.model)
    seen = dict(zip(cached, unit(cache.encode(cached)), strict=True))

    def build(some):
        report = embedcache.build(some, folder / "built", arguments.model)
        return report.encoded / report.encode_seconds

    serve = ("-m", "embedcache", "serve", "--shards", folder / "shards", "--port", 0)
    statuses = Counter()
    with server(*serve) as (process, port), server("-c", EMPTY) as (_, empty_port):
        uvloop.run(speeds(port, empty_port, cached, new, build))
        uvloop.run(mixed_load(process, port, cached, new, seen, statuses, kill=True))
    with server(*serve) as (process, port):
        uvloop.run(mixed_load(process, port, list(seen), new, seen, statuses, kill=False))
    fresh = list(seen)[500:]
    assert np.allclose(
        unit(embedcache.Cache(folder / "check", arguments.model).encode(fresh)),
        [seen[t] for t in fresh],
        atol=1e-5,
    )
    assert max(statuses) < 500 and embedcache.verify(folder / "shards")["ok"]
    print(f"Statuses across a SIGKILL: {dict(statuses)}; no wrong vector; verify is clean.")


if __name__ == "__main__":
    options = parser(__doc__, work=False)
    options.add_argument("--model", default="all-mpnet-base-v2")
    with tempfile.TemporaryDirectory() as scratch:
        main(options.parse_args(), Path(scratch))
