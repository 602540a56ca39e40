"""Texts, spans, and the 16-byte keys that identify them."""

from __future__ import annotations

import operator
import os
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

import numpy as np

from embedcache.errors import InputError, TextError, UsageError

__all__ = ["Entry", "Text", "fault_of", "text_of"]

T = TypeVar("T")

KEY_BYTES = 16
MAX_TEXT_CHARS = 1_000_000
_SPAN = struct.Struct("<BII")
_SPAN_MARK = 0xFF  # No UTF-8 text holds this byte, so a span's key is never a text's.


@dataclass(frozen=True)
class Span:
    """A text with a target word, `text[start:end]`."""

    text: str
    start: int
    end: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "start", operator.index(self.start))
        object.__setattr__(self, "end", operator.index(self.end))
        if not 0 <= self.start < self.end <= len(self.text):
            raise InputError(
                f"the target {self.start}:{self.end} is empty or outside its text of "
                f"{len(self.text)} characters; give character offsets, counted from 0"
            )


Text = str | Span


class Entry(NamedTuple):
    """A text and where it stands, for messages and search results."""

    text: Text
    place: str
    id: str | None = None


def as_texts(texts: Iterable[T]) -> Iterable[T]:
    """Refuse a container that iterates over something other than its texts."""
    kind = type(texts).__name__
    if isinstance(texts, str | bytes | Span | os.PathLike):
        raise UsageError(
            f"expected a list of texts, got one {kind}; put a text in a list, "
            "or read a file with embedcache.readers.Reader().texts([path])."
        )
    if isinstance(texts, Mapping):
        raise UsageError(f"expected a list of texts, got a {kind}; pass the entry that holds them.")
    if len(shape := getattr(texts, "shape", ())) < 2:
        return texts
    if tuple(shape[1:]) != (1,):
        raise UsageError(
            f"expected one column of texts, got a {kind} of shape {tuple(shape)}; pick one."
        )
    return list(np.asarray(texts, object).ravel())


def as_entries(texts: Iterable[Text | Entry]) -> Iterator[Entry]:
    for number, item in enumerate(as_texts(texts)):
        yield item if isinstance(item, Entry) else Entry(item, f"text {number}")


def text_of(text: Text) -> str:
    """The string of a text, which may be a span."""
    return text.text if isinstance(text, Span) else text


def fault_of(text: object, spans: bool = False) -> str | None:
    """Say why a value cannot be encoded, or return None where it can."""
    plain = text.text if isinstance(text, Span) else text
    if not isinstance(plain, str):
        return f"expected a string, got {type(plain).__name__}; convert or drop it"
    if spans and not isinstance(text, Span):
        return "span pooling needs a target word's offsets; give them, or use another pooling"
    if len(plain) > MAX_TEXT_CHARS:
        return f"it has {len(plain):,} characters and the limit is {MAX_TEXT_CHARS:,}; split it"
    try:
        plain.encode()
    except UnicodeEncodeError as error:
        return f"character {error.start} is a lone surrogate, half of an emoji perhaps; remove it"
    return None


def _as_utf8(texts: Sequence[Any], use: Callable[[Iterable[bytes]], T]) -> T | None:
    """Nearly every call is of plain, valid strings, and this is the hot path of a read."""
    try:
        if max(map(len, texts), default=0) <= MAX_TEXT_CHARS:
            return use(map(str.encode, texts))
    except (TypeError, UnicodeEncodeError):
        pass
    return None


def serialise(texts: Sequence[Text], spans: bool) -> list[bytes]:
    """The bytes that are hashed and stored for each text. Only a span space keeps offsets."""
    if not spans and (plain := _as_utf8(texts, list)) is not None:
        return plain
    return list(_checked_blobs(texts, spans))


def _checked_blobs(texts: Sequence[Text], spans: bool) -> Iterator[bytes]:
    for index, text in enumerate(texts):
        if fault := fault_of(text, spans):
            raise TextError(index, fault)
        blob = text_of(text).encode()
        if spans and isinstance(text, Span):
            blob = _SPAN.pack(_SPAN_MARK, text.start, text.end) + blob
        yield blob


def deserialise(blob: bytes) -> Text:
    if blob and blob[0] == _SPAN_MARK:
        _, start, end = _SPAN.unpack_from(blob)
        return Span(blob[_SPAN.size :].decode(), start, end)
    return blob.decode()


def hash_blobs(blobs: Iterable[bytes]) -> np.ndarray:
    """Return uint8 (n, 16)."""
    digests = b"".join([sha256(blob).digest() for blob in blobs])
    return np.frombuffer(digests, np.uint8).reshape(-1, 32)[:, :KEY_BYTES].copy()


def keys_of(texts: Sequence[Text], spans: bool) -> np.ndarray:
    if not spans and (keys := _as_utf8(texts, hash_blobs)) is not None:
        return keys
    return hash_blobs(_checked_blobs(texts, spans))


def prefixes(keys: np.ndarray) -> np.ndarray:
    """Each key's first eight bytes as a number, which sorts as the keys do."""
    return keys.view(">u8")[:, 0].astype(np.uint64)


def comparable(keys: np.ndarray) -> np.ndarray:
    """A flat view to sort and compare. Its elements drop trailing zeros: never store them."""
    return np.ascontiguousarray(keys).view(f"S{KEY_BYTES}")[:, 0]


class KeySet:
    """A growing set at 16 bytes a key, kept as a few sorted runs."""

    def __init__(self) -> None:
        self._runs: list[np.ndarray] = []

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Add keys, and mark the first occurrence of each that was not yet in the set."""
        fresh, first = np.unique(comparable(keys), return_index=True)
        for run in self._runs:
            new = run.take(run.searchsorted(fresh), mode="clip") != fresh
            fresh, first = fresh[new], first[new]
        if len(fresh):
            while self._runs and len(self._runs[-1]) <= 2 * len(fresh):
                fresh = np.concatenate([self._runs.pop(), fresh])
                fresh.sort(kind="stable")
            self._runs.append(fresh)
        marks = np.zeros(len(keys), bool)
        marks[first] = True
        return marks
