"""From a file, gzipped or on standard input, to lines of text."""

from __future__ import annotations

import codecs
import gzip
import io
import logging
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from embedcache.errors import InputError, UsageError
from embedcache.tables.rows import MAX_ROW_CHARS

log = logging.getLogger(__name__)

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECODED = re.compile("[^\x00-\x7f\udc80-\udcff]")


@contextmanager
def open_bytes(source: str) -> Iterator[IO[bytes]]:
    """Yield a stream that can be rewound, since a format is judged before it is read."""
    try:
        with ExitStack() as stack:
            stream: Any = (
                sys.stdin.buffer if source == "-" else stack.enter_context(open(source, "rb"))
            )
            if source == "-" or not stream.seekable():
                spool = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, spool)
                stream = spool
            if peek(stream, 2) == b"\x1f\x8b":
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb"))
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{source}: the gzip data is damaged ({error}); copy it again.") from error
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}; check the path.") from error


def peek(stream: IO[bytes], size: int) -> bytes:
    stream.seek(0)
    data = stream.read(size)
    stream.seek(0)
    return data


class Lines:
    """A text file that can be read again and again. Every line end becomes a line feed."""

    def __init__(self, stream: IO[bytes], name: str, encoding: str | None) -> None:
        self._stream = stream
        self.name = name
        try:
            given = encoding and codecs.lookup(encoding).name
        except LookupError:
            raise UsageError(f"there is no encoding {encoding!r}; try utf-8 or cp1252.") from None
        # A byte-order mark cannot be wrong, whereas one flag may be serving several files.
        marked = (name for mark, name in _MARKS if peek(stream, 4).startswith(mark))
        self._encoding = next(marked, None) or given or self._detect()

    def __iter__(self) -> Iterator[str]:
        for number, line in enumerate(self._read(self._encoding), 1):
            if not line.isascii() and _UNDECODED.search(line):
                raise self._undecodable(f" line {number}")
            yield line

    def _undecodable(self, where: str) -> InputError:
        return InputError(
            f"{self.name}{where}: this is not {self._encoding.removesuffix('-sig')} text; "
            "save the file as UTF-8, or name its encoding with --encoding."
        )

    def _read(self, encoding: str) -> Iterator[str]:
        self._stream.seek(0)
        text = io.TextIOWrapper(_Borrowed(self._stream), encoding, errors="surrogateescape")
        try:
            for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARS + 1), ""), 1):
                if len(line) > MAX_ROW_CHARS:
                    raise InputError(
                        f"{self.name} line {number}: longer than the limit of "
                        f"{MAX_ROW_CHARS:,} characters; put each row on a line of its own."
                    )
                yield line
        except UnicodeError as error:
            raise self._undecodable("") from error

    def whole(self) -> str:
        """All the text, for a format that has no lines."""
        self._stream.seek(0)
        try:
            return self._stream.read().decode(self._encoding)
        except UnicodeError as error:
            raise self._undecodable("") from error

    def _detect(self) -> str:
        start = peek(self._stream, 4096)
        if start.count(0) > len(start) // 8:
            return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        text = ""
        while text.isascii() and (block := self._stream.read(1 << 20)):
            text = decoder.decode(block, final=len(block) < 1 << 20)
        # Other encodings seldom form valid UTF-8, so a few bad bytes among good ones are damage.
        if len(_DECODED.findall(text)) >= len(_UNDECODED.findall(text)):
            return "utf-8"
        log.warning(
            "%s is not UTF-8, so it is read as Windows-1252; --encoding overrides.", self.name
        )
        return "cp1252"


class _Borrowed(io.RawIOBase):
    """Lets a text wrapper be dropped without closing the stream beneath it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.name = ""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._stream.read(size)
