"""Listening: on loopback freely, elsewhere only with a key."""

from __future__ import annotations

import asyncio
import gc
import ipaddress
import logging
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from embedcache.errors import EmbedcacheError, UsageError, require

log = logging.getLogger(__name__)

_STALL_SECONDS = 1.0
_SWITCH_SECONDS = 0.0005


def check_exposure(host: str, api_key: str | None, allow_open: bool) -> None:
    try:
        loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = False
    if not (loopback or api_key or allow_open):
        raise UsageError(
            f"other machines could reach {host}; set EMBEDCACHE_API_KEY or pass --api-key, "
            "or pass --no-auth to serve anyone."
        )


def run(app: Any, host: str, port: int, drain: Callable[[], Awaitable[None]]) -> None:
    """Serve until SIGINT or SIGTERM; `drain` then waits for the requests being worked on."""
    uvicorn = require("uvicorn", "service")

    class Server(uvicorn.Server):  # type: ignore[name-defined]
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            dropping = asyncio.create_task(self.drop_stalled_clients())
            await super().shutdown(sockets)
            dropping.cancel()

        async def drop_stalled_clients(self) -> None:
            await drain()
            await asyncio.sleep(_STALL_SECONDS)
            for connection in list(self.server_state.connections):
                connection.transport.abort()

    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise EmbedcacheError(
            f"cannot listen on {host}:{port} ({error.strerror}); choose another --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        ws="none",
        proxy_headers=False,
        server_header=False,
    )
    server = Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):  # Uvicorn raises the signal again when done.
        signal.signal(number, server.handle_exit)
    shown = f"[{host}]" if ":" in host else host
    log.info("Listening on http://%s:%d", shown, listener.getsockname()[1])
    # A hit needs the GIL several times, and must not wait 5 ms for each while other threads work.
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # Nor may it wait for a collection that walks all of torch.
    with listener:
        server.run([listener])
