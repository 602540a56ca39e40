"""Real servers on loopback."""

import re
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from helpers import DIM, spawn, true_vectors

from embedcache import CustomEncoder
from embedcache.service.app import create_app
from embedcache.service.limits import Limits
from embedcache.service.state import Service
from embedcache.spec import Options


@contextmanager
def command(*flags, program=("-m", "embedcache")):
    process = spawn(*program, "serve", "--port", 0, *flags)
    try:
        lines = []
        while not (match := re.search(r"http://\S+", "".join(lines))):
            lines.append(process.stderr.readline())
            assert lines[-1], lines
        process.greeting = "".join(lines)
        yield match[0], process
    finally:
        process.kill()
        process.communicate()


@contextmanager
def in_thread(function=true_vectors, options=None, **limits):
    """A server whose encoder the test controls."""
    model = CustomEncoder(function, name="hasher", version="1", dim=DIM)
    service = Service(
        Path("shards").absolute(),
        options=Options(),
        aliases={},
        limits=Limits(**limits),
        **{"models": [model]} | (options or {}),
    )
    server = uvicorn.Server(uvicorn.Config(create_app(service), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", service
        finally:
            server.should_exit = True
            thread.join()
