"""The small files beside a space's shards, which say something of its model.

Each is named by the hash of its content. So damage shows, and copying one cache's files over
another's keeps those of both.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from embedcache.store.writer import write_file


def read(folder: Path, suffix: str) -> tuple[list[bytes], list[Path]]:
    """The contents of the sound files, and the paths of the damaged ones."""
    sound, damaged = [], []
    for path in sorted(folder.glob("[!.]*" + suffix)):
        with suppress(FileNotFoundError):
            if xxh3_64_hexdigest(data := path.read_bytes()) == path.stem:
                sound.append(data)
            else:
                damaged.append(path)
    return sound, damaged


def write(folder: Path, suffix: str, data: bytes) -> Path:
    """Commit the file, unless it is there already. A damaged copy is replaced."""
    path = folder / (xxh3_64_hexdigest(data) + suffix)
    with suppress(FileNotFoundError):
        if path.read_bytes() == data:
            return path
    return write_file(folder, lambda: path.name, lambda file: file.write(data))
