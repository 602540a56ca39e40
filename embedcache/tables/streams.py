"""From a file, gzipped or on standard input, to lines of text."""

from __future__ import annotations

import codecs
import gzip
import logging
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from embedcache.errors import InputError, UsageError
from embedcache.tables.rows import MAX_ROW_CHARS

log = logging.getLogger(__name__)

MAX_WHOLE_BYTES = 200_000_000
_BLOCK = 1 << 16
_UNDECODED = re.compile("[\udc80-\udcff]")
_REMEDY = "save the file as UTF-8, or name its encoding with --encoding."


@contextmanager
def open_bytes(source: str) -> Iterator[IO[bytes]]:
    """Yield a stream that can be rewound, since the header is read before the rows."""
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
                if peek(stream, 4) in (b"PK\x03\x04", b"PAR1"):  # These are read from their end.
                    stream = BytesIO(_whole(stream, source, "unzip it first"))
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


def _whole(stream: IO[bytes], name: str, remedy: str) -> bytes:
    if len(data := peek(stream, MAX_WHOLE_BYTES + 1)) > MAX_WHOLE_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_WHOLE_BYTES:,} bytes; {remedy}.")
    return data


def _sample(stream: IO[bytes]) -> bytes:
    """The first bytes that are not plain ASCII, since only those tell encodings apart."""
    stream.seek(0)
    blocks = (stream.read(_BLOCK) for _ in range(1600))
    data = next((block for block in blocks if b"\0" in block or not block.isascii()), b"")
    if len(data) == _BLOCK:  # End on a whole character, in any of the encodings.
        ends = (n for n in range(_BLOCK, 0, -4) if data[n - 1] < 0x80 and data[n - 2] < 0xD8)
        data = data[: next(ends, 0)]
    return data if b"\0" in data else b"\n".join(x for x in data.splitlines() if not x.isascii())


class Lines:
    """A text file that can be read again and again. Every line end becomes a line feed."""

    def __init__(self, stream: IO[bytes], name: str, encoding: str | None) -> None:
        self._stream, self.name = stream, name
        sample = _sample(stream)
        # Left a free choice, the library takes short or damaged UTF-8 for something else.
        utf8 = any(line.decode(errors="ignore").encode() == line for line in sample.splitlines())
        start = sample[:80]
        wide = start[:2] in (codecs.BOM_LE, codecs.BOM_BE) or start.count(0) > len(start) / 5
        order = "utf_16_le" if start[1::2].count(0) > start[::2].count(0) else "utf_16_be"
        allowed = (
            ["utf_16", "utf_32", order] if wide else ["utf_8"] if utf8 else ["utf_8", "cp1252"]
        )
        noise = 10 if wide else 0.5  # Only Windows-1252 must look like language to be believed.
        found = charset_normalizer.from_bytes(sample, threshold=noise, cp_isolation=allowed).best()
        if found and (found.bom or not encoding):  # One --encoding may be serving several files.
            encoding = "utf-8-sig" if found.encoding == "utf_8" else found.encoding
            if encoding == "cp1252":
                log.warning("%s is read as Windows-1252; --encoding overrides.", name)
        if not encoding:
            raise InputError(f"{name} is not UTF-8, UTF-16 or Windows-1252 text; {_REMEDY}")
        try:
            self._encoding = codecs.lookup(encoding).name
        except LookupError:
            raise UsageError(f"there is no encoding {encoding!r}; try utf-8 or cp1252.") from None

    def __iter__(self) -> Iterator[str]:
        with self._text() as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARS + 1), ""), 1):
                if len(line) > MAX_ROW_CHARS:
                    raise InputError(
                        f"{self.name} line {number}: longer than the limit of "
                        f"{MAX_ROW_CHARS:,} characters; put each row on a line of its own."
                    )
                if not line.isascii() and _UNDECODED.search(line):
                    raise self._undecodable(f" line {number}")
                yield line

    def start(self) -> str:
        """The first lines, and at least two."""
        with self._text() as text:
            return text.read(_BLOCK) + text.readline(MAX_ROW_CHARS) + text.readline(MAX_ROW_CHARS)

    def whole(self) -> str:
        """All the text of a JSON document."""
        try:
            return _whole(self._stream, self.name, "save it as JSON Lines").decode(self._encoding)
        except UnicodeError as error:
            raise self._undecodable() from error

    @contextmanager
    def _text(self) -> Iterator[TextIOWrapper]:
        self._stream.seek(0)
        text = TextIOWrapper(self._stream, self._encoding, errors="surrogateescape")
        try:
            yield text
        except UnicodeError as error:
            raise self._undecodable() from error
        finally:
            if not text.closed:
                text.detach()  # Or it would close the stream.

    def _undecodable(self, line: str = "") -> InputError:
        encoding = self._encoding.removesuffix("-sig")
        return InputError(f"{self.name}{line}: this is not {encoding} text; {_REMEDY}")


def read_lines(path: Path, encoding: str | None) -> list[str]:
    """A small file's lines, without their ends."""
    with open_bytes(str(path)) as stream:
        return [line.removesuffix("\n") for line in Lines(stream, str(path), encoding)]
