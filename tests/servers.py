"""Real servers on loopback."""

import os
import re
import socket
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import uvicorn
from helpers import DIM, cli, spawn, true_vectors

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
    with _listening(create_app(service)) as url:
        yield url, service


@contextmanager
def in_process(*flags):
    """`embedcache serve` up to its listening, which spares a new process the import of torch."""
    with patch("embedcache.service.server.run") as run, patch.dict(os.environ):
        cli("serve", *flags)
    with _listening(run.call_args.args[0]) as url:
        yield url


@contextmanager
def _listening(app):
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
