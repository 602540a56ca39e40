"""A lean HTTP client for load on loopback, since a full one would cost more than the server."""

import asyncio
import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager

_LENGTH = re.compile(rb"content-length: (\d+)")


@contextmanager
def server(*words):
    """Start a Python process that prints where it listens; yield it and its port."""
    process = subprocess.Popen(
        [sys.executable, *map(str, words)], stderr=subprocess.PIPE, text=True
    )
    try:
        port = next(
            int(m[1]) for line in process.stderr if (m := re.search(r"127\.0\.0\.1:(\d+)", line))
        )
        yield process, port
    finally:
        process.terminate()
        process.communicate()


def serve(shards, *flags):
    return server("-m", "embedcache", "serve", "--shards", shards, "--port", 0, *flags)


def request(body, path="/v1/embeddings"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {len(data)}\r\n\r\n".encode() + data


def embed(texts):
    return request({"input": texts, "encoding_format": "base64"})


async def client(port, requests, seconds, check=None, pause=0.0):
    """Send requests one after another until they or the time run out; return their latencies."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 24)
    end, latencies = time.perf_counter() + seconds, []
    try:
        for each in requests:
            started = time.perf_counter()
            writer.write(each)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(_LENGTH.search(head)[1]))
            latencies.append(time.perf_counter() - started)
            if check:
                check(each, int(head[9:12]), body)
            else:
                assert head[9:12] == b"200", body
            if started > end:
                break
            if pause:
                await asyncio.sleep(pause)
    finally:
        writer.close()
    return latencies


async def rate(port, requests, seconds, clients):
    """Requests a second, from several clients that share one stream of requests."""
    started = time.perf_counter()
    done = await asyncio.gather(*(client(port, requests, seconds) for _ in range(clients)))
    return sum(map(len, done)) / (time.perf_counter() - started)
