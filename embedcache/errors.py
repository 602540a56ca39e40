"""The errors that the library raises. Each message gives the place, the fault and the remedy."""

from __future__ import annotations

import importlib
from typing import Any


class EmbedcacheError(Exception):
    """Base of every error that a user can mend."""


class UsageError(EmbedcacheError, ValueError):
    """The call is wrong, whatever the data holds."""


class InputError(EmbedcacheError, ValueError):
    """A file, a row or a text cannot be used."""


class TextError(InputError):
    """One text of a call cannot be encoded; `index` is its position in that call."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(index, reason)
        self.index = index
        self.reason = reason

    def __str__(self) -> str:
        return f"text {self.index}: {self.reason}"


class ModelError(EmbedcacheError):
    """A model cannot be had, or cannot give the vectors asked of it."""


class StoreError(EmbedcacheError):
    """The cache folder cannot be read or written."""


class MissingVectors(EmbedcacheError, KeyError):
    """Some texts are not cached; `indexes` holds their positions in the call."""

    def __init__(self, message: str, indexes: list[int] | None = None) -> None:
        super().__init__(message)
        self.indexes = indexes or []

    def __str__(self) -> str:
        return str(self.args[0])


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise EmbedcacheError(
            f"this needs the '{extra}' extra ({error}); "
            f'in a clone of embedcache, run: pip install ".[{extra}]"'
        ) from error


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__
