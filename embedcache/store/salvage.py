"""Saving the rows of a shard that another program has rewritten, as `h5repack` does.

The header's offsets no longer hold, so h5py reads the file. It can hang or crash on a damaged one,
so it runs in a process of its own.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np

from embedcache.keys import comparable, hash_blobs
from embedcache.spec import Origin, Spec
from embedcache.store import layout
from embedcache.store.writer import Content, write_shard

_SECONDS = 300


def salvage(path: Path) -> int:
    """Write the sound rows that h5py finds in a file as a new shard, and return their number."""
    command = [sys.executable, "-P", "-m", __name__, str(path)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        output = subprocess.check_output(
            command, stderr=subprocess.DEVNULL, env=environment, timeout=_SECONDS
        )
    except subprocess.SubprocessError:  # h5py cannot read it either.
        return 0
    return int(output)


def _copy_sound_rows(path: Path) -> int:
    import h5py

    with h5py.File(path, "r") as file:
        spec = Spec(**json.loads(file.attrs["spec"]))
        origins = [Origin(**origin) for origin in json.loads(file.attrs["origins"])]
        if file.attrs["format_version"] != layout.VERSION or spec.id != path.parent.name:
            return 0
        keys, records = file["keys"][:], file["rows"][:].astype(layout.RECORD)
        vectors = file["vectors"][:].astype(layout.vector_dtype(spec), copy=False)
        blobs = _texts(file["texts"][:], file["text_offsets"][:]) if "texts" in file else None
    checksums = layout.hash_vectors(vectors) ^ layout.row_salts(keys, records)
    rows = np.flatnonzero(checksums == records["checksum"])
    rows = rows[np.unique(comparable(keys[rows]), return_index=True)[1]]
    texts, lengths = [], None
    if blobs is not None:
        sound = (hash_blobs(blobs) == keys).all(axis=1)
        texts = [blobs[row] if sound[row] else b"" for row in rows]
        lengths = np.array(list(map(len, texts)), np.int64)
    if len(rows):
        keys, records, vectors = keys[rows], records[rows], vectors[rows]
        content = Content(keys, records, lambda: [vectors], lengths, lambda: texts)
        write_shard(path.parent, spec, origins, content)
    return len(rows)


def _texts(data: np.ndarray, offsets: np.ndarray) -> list[bytes]:
    return [data[start:end].tobytes() for start, end in pairwise(offsets)]


if __name__ == "__main__":
    print(_copy_sound_rows(Path(sys.argv[1])))
