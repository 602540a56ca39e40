"""The service under a mixed load, across eviction, a removal, a full disk and a SIGKILL.

Every vector and score that it answers is then held to one computed afresh. It needs Linux.
"""

import asyncio
import base64
import json
import random
import resource
import shutil
import sys
import tempfile
from collections import Counter
from itertools import cycle
from pathlib import Path

import numpy as np
import uvloop
from common import finished, parser, semrel, texts_of
from service import counter
from traffic import client, embed, request, serve

import embedcache
from embedcache.encoders.base import unit
from trainers import Scorer, read_pairs

SECRET = "A text that is sent once, and then removed."
BAD = (b"{", b'{"input": [[1]]}', b'{"input": "\\ud83d"}')


class Load:
    def __init__(self, hot, new):
        self.hot, self.new, self.choose = hot, iter(new), random.Random(0)
        self.vectors, self.scores, self.answers = {}, {}, Counter()
        self.removed = False

    def requests(self):
        choose, hot = self.choose, self.hot
        kinds = {
            lambda: embed(choose.choices(hot, k=4)): 70,
            lambda: request(choose.choice(BAD)): 10,
            lambda: embed([next(self.new) for _ in range(4)]): 6,
            lambda: request({"query": choose.choice([*hot[:9], SECRET + "!"])}, "/search"): 6,
            lambda: request({"pairs": [choose.choices(hot, k=2) for _ in range(8)]}, "/score"): 6,
            lambda: request({"pairs": [[choose.choice(hot), next(self.new)]]}, "/score"): 1.7,
            lambda: embed([" ".join(choose.choices(hot, k=1500))]): 0.3,  # About 100 kB.
        }
        while True:
            yield choose.choices(list(kinds), kinds.values())[0]()

    def check(self, sent, status, body):
        path = sent.split(b" ", 2)[1].decode()
        self.answers[path, status] += 1
        if status != 200:
            return
        asked, answer = json.loads(sent.partition(b"\r\n\r\n")[2]), json.loads(body)
        for text, item in zip(asked.get("input", ()), answer.get("data", ()), strict=True):
            self.vectors.setdefault(text, set()).add(item["embedding"])
        for pair, score in zip(asked.get("pairs", ()), answer.get("scores", ()), strict=True):
            self.scores.setdefault(tuple(pair), set()).add(score)
        assert not (self.removed and SECRET.encode() in body)

    async def events(self, process, port, shards, seconds):
        """Remove a text, then let no file grow for a while. Return the resident megabytes."""
        memory = []
        for step in range(10):
            if step == 2:
                self.removed = False
                await client(port, [embed([SECRET])], 60)
                words = ("-m", "embedcache", "remove", "--shards", shards, "--text", SECRET)
                removal = await asyncio.create_subprocess_exec(sys.executable, *words)
                assert await removal.wait() == 0
                await asyncio.sleep(0.5)  # For the searches that are under way.
                self.removed = True
            if step in (5, 7):
                most = 1024 if step == 5 else resource.RLIM_INFINITY
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
            await asyncio.sleep(seconds / 10)
            pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            memory.append(pages * resource.getpagesize() // 10**6)
        return memory

    async def run(self, process, port, shards, seconds):
        """Ends with a SIGKILL, under load."""
        statuses, latencies = [], []
        probes = [request({"texts": [t], "cached_only": True}, "/vectors") for t in self.hot]

        def note(_, status, __):
            statuses.append(status)
            self.answers["/vectors", status] += 1

        async def probe():  # An evicted text is no hit, until a client has sent it again.
            while process.poll() is None:
                latencies.extend(await client(port, cycle(probes), 0.5, note, 0.002))

        clients = [client(port, self.requests(), 600, self.check, 0.005) for _ in range(8)]
        load = asyncio.gather(probe(), *clients, return_exceptions=True)
        memory = await self.events(process, port, shards, seconds)
        evicted = counter(port, "evicted")
        process.kill()
        for outcome in await load:
            assert isinstance(outcome, ConnectionError | asyncio.IncompleteReadError | None), (
                outcome
            )
        hits = [t for t, status in zip(latencies, statuses, strict=False) if status == 200]
        median, tail = 1000 * np.percentile(hits, [50, 99])
        print(f"{len(hits):,} timed hits: median {median:.1f} ms, 99th percentile {tail:.1f} ms")
        print(f"Resident MB: {memory}; {evicted:,} vectors evicted")
        assert evicted and "New vectors were not kept" in process.stderr.read()


def main(arguments, scratch):
    work, paths = arguments.work / "load", semrel(arguments.data)
    texts = sorted(set(texts_of(read_pairs(paths["train"]))))
    embedcache.build(texts, work / "shards", arguments.model)
    finished(work / "run", "linear", paths["train"], shards=work / "shards")
    shards = shutil.copytree(work / "shards", scratch / "shards")
    size = sum(space["bytes"] for space in embedcache.info(shards)["spaces"])
    load = Load(texts[::20], (f"{number} {text}" for number, text in enumerate(cycle(texts))))
    for share in (1, 0.8):  # So that each start finds the cache full.
        flags = ("--run", work / "run", "--max-size", int(share * size), "--evict")
        with serve(shards, *flags) as (process, port):
            uvloop.run(load.run(process, port, shards, arguments.seconds))

    print(f"Answers: {dict(sorted(load.answers.items()))}", flush=True)
    assert max(status for _, status in load.answers) < 500 and embedcache.verify(shards)["ok"]
    assert not embedcache.Cache(shards).contains([SECRET]).any()
    true = unit(embedcache.Cache(scratch / "fresh", arguments.model).encode(list(load.vectors)))
    for vector, answers in zip(true, load.vectors.values(), strict=True):
        for answer in answers:
            assert np.allclose(np.frombuffer(base64.b64decode(answer), "<f4"), vector, atol=1e-5)
    scores = Scorer.load(work / "run", scratch / "fresh").score(list(load.scores))
    for score, answers in zip(scores, load.scores.values(), strict=True):
        assert np.allclose(list(answers), score, atol=1e-3)
    print(f"All {len(true):,} texts' vectors and {len(scores):,} pairs' scores are right.")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--model", default="all-MiniLM-L6-v2")
    options.add_argument("--seconds", type=float, default=60, help="before and after the SIGKILL")
    with tempfile.TemporaryDirectory() as folder:
        main(options.parse_args(), Path(folder))
