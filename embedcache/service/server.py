"""Listening: on loopback freely, elsewhere only with a key."""

from __future__ import annotations

import ipaddress
import logging
import signal
import socket
from typing import Any

from embedcache.errors import EmbedcacheError, UsageError, require

log = logging.getLogger(__name__)

_GRACE_SECONDS = 20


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


def run(app: Any, host: str, port: int) -> None:
    """Serve until SIGINT or SIGTERM, then finish the open requests and commit."""
    uvicorn = require("uvicorn", "service")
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
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):  # Uvicorn raises the signal again when done.
        signal.signal(number, server.handle_exit)
    shown = f"[{host}]" if ":" in host else host
    log.info("Listening on http://%s:%d", shown, listener.getsockname()[1])
    with listener:
        server.run([listener])
