"""The service on loopback: hits, hits behind misses, misses, and what an upstream is sent."""

import asyncio
import random
import re
import tempfile
from itertools import cycle
from pathlib import Path

import httpx
import numpy as np
import uvloop
from common import parser, semrel, show, texts_of
from traffic import client, embed, rate, serve, server

import embedcache
from trainers import read_pairs

EMPTY = """
import asyncio, logging, fastapi
from embedcache.service.server import run
logging.basicConfig(level="INFO")
app = fastapi.FastAPI()
@app.post("/v1/embeddings")
async def empty():
    return fastapi.Response(b"{}", media_type="application/json")
run(app, "127.0.0.1", 0, lambda: asyncio.sleep(0))
"""


async def hits(folder, model, texts):
    cached = texts[:500]
    embedcache.build(cached, folder / "shards", model)
    singles = [embed(text) for text in cached]
    batches = [embed(random.Random(n).choices(cached, k=256)) for n in range(50)]
    with serve(folder / "shards") as (_, port), server("-c", EMPTY) as (_, empty_port):
        print(f"Batches of 256: {256 * await rate(port, cycle(batches), 4, 4):,.0f} vectors/s")
        ports = (port, empty_port)
        # Many short turns, since a shared machine's speed changes within seconds.
        rounds = [[await rate(at, cycle(singles), 0.1, 8) for at in ports] for _ in range(70)]
    ours, empty = np.median(rounds, axis=0)
    print(f"Single texts: {ours:,.0f}/s, {ours / empty:.0%} of an empty route's {empty:,.0f}/s")


async def misses(folder, model, texts):
    embedcache.build(texts[:500], folder / "shards", model)
    singles, new = [embed(text) for text in texts[:500]], iter(texts[500:])
    with serve(folder / "shards") as (_, port):
        alone = await client(port, cycle(singles), 3, pause=0.002)
        behind, _ = await asyncio.gather(
            client(port, cycle(singles), 5, pause=0.002), rate(port, map(embed, new), 5, 32)
        )
        rates = []
        for _ in range(3):
            some = [next(new) for _ in range(320)]
            report = embedcache.build(some, folder / "built", model)
            served = await rate(port, map(embed, some), 60, 32)
            rates.append((served, report.encoded / report.encode_seconds))
    rows = [
        [name, *(f"{t:.2f}" for t in 1000 * np.percentile(times, [50, 99]))]
        for name, times in (("idle", alone), ("encoder saturated", behind))
    ]
    show("Latency of a hit", ["", "median ms", "p99 ms"], rows)
    served, built = np.median(rates, axis=0)
    print(
        f"New texts from 32 clients: {served:.1f}/s, {served / built:.0%} of build's {built:.1f}/s"
    )


def counter(port, name):
    page = httpx.get(f"http://127.0.0.1:{port}/metrics").text
    return int(float(re.search(rf"(?m)^embedcache_{name}_total (.*)", page)[1]))


async def upstream(folder, model, texts):
    """A second service stands for the paid API. It keeps nothing, and counts what it is sent."""
    choose = random.Random(0)
    asked = [[choose.choices(texts[:2000], k=8) for _ in range(40)] for _ in range(32)]
    distinct = {text for own in asked for batch in own for text in batch}
    rows = []
    with serve(folder / "api", "--model", model, "--no-keep") as (_, api):
        flags = ("--upstream", f"http://127.0.0.1:{api}/v1", "--model", model)
        for run in ("first", "second"):
            before = counter(api, "misses")
            with serve(folder / "shards", *flags) as (_, port):
                probes = counter(api, "misses") - before
                await asyncio.gather(*(client(port, map(embed, own), 600) for own in asked))
                tokens = counter(port, "tokens_encoded"), counter(port, "tokens_saved")
            rows.append([run, probes, counter(api, "misses") - before - probes, *tokens])
    title = f"32 clients ask for {32 * 40 * 8:,} texts, {len(distinct):,} of them distinct"
    show(title, ["run", "words to learn the width", "texts sent", "tokens paid", "saved"], rows)
    assert [row[2] for row in rows] == [len(distinct), 0]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (hits, misses, upstream)}
    options = parser(__doc__, work=False)
    options.add_argument("--model", default="all-mpnet-base-v2")
    options.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = options.parse_args()
    sentences = sorted(set(texts_of(read_pairs(semrel(arguments.data)["train"]))))
    random.Random(0).shuffle(sentences)
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            uvloop.run(parts[name](Path(scratch), arguments.model, sentences))
