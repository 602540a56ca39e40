"""The service's limits, and its way to refuse a request."""

from __future__ import annotations

from dataclasses import dataclass

FLUSH_SECONDS = 1.0


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 8 << 20
    inputs: int = 2048
    queue: int = 8192  # Texts that wait for the encoder.
    cache_bytes: int | None = None
    evict: bool = False  # At `cache_bytes`, erase the oldest vectors to make room.
    auto_truncate: bool = True  # Cut a text at the token limit, unless the request says otherwise.

    @property
    def queue_bytes(self) -> int:
        """The texts and vectors that the requests in the queue may hold together."""
        return max(32 << 20, 4 * self.body_bytes)


class Refusal(Exception):
    """An answer other than 200. Its message never quotes a text."""

    def __init__(
        self,
        status: int,
        message: str,
        param: str | None = None,
        code: str | None = None,
        missing: list[int] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code, self.missing = status, param, code, missing
