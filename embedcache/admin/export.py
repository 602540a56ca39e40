"""Taking vectors out: to .npy or Parquet in the input's order, or to a smaller cache."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from embedcache.admin.choice import checked_spaces
from embedcache.builds.stream import Builder
from embedcache.errors import MissingVectors, require
from embedcache.files import Output, PathLike
from embedcache.keys import Entry, Span, Text, as_entries, keys_of, text_of
from embedcache.lookup import Writing
from embedcache.selection import Candidates, resolve
from embedcache.store import compaction
from embedcache.store.catalog import Space, cache_root, refuse_url
from embedcache.store.finding import locate_exactly
from embedcache.store.rewrite import copy_rows
from embedcache.store.shard import Shard
from embedcache.store.space import SpaceStore

_BLOCK_ROWS = 16384


def export(
    texts: Iterable[Text | Entry],
    out: PathLike,
    shards: PathLike | None = None,
    *,
    space: Sequence[Space] | None = None,
    keep_texts: bool = True,
    overwrite: bool = False,
) -> int:
    """Write the texts' vectors, and return the number of texts. Every text must be cached.

    A path that ends in .npy or .parquet takes one space, with a row for each text, repeats
    included. Any other path becomes a new cache, with all the given spaces.
    """
    root, out = cache_root(shards), Path(out)
    candidates = resolve(root) if space is None else Candidates(root, checked_spaces(space))
    kind = out.suffix.lower() if out.suffix.lower() in (".npy", ".parquet") else None
    if not kind:
        refuse_url(out.as_posix())
    # A cache is never replaced, since it may have gained vectors of its own.
    output = Output(out, overwrite, [root], owned=None if kind else lambda _: None)
    entries = list(as_entries(texts))
    spaces = [candidates.one([entry.text for entry in entries])] if kind else candidates.spaces
    builder = Builder(root, spaces, Writing())
    if place := builder.first_missing(entries):
        raise MissingVectors(
            f"{builder.report.missing} texts are not cached, first at {place}; "
            "run `embedcache build` on the data, or pick the spaces that hold it with --space."
        )
    stores = [SpaceStore(root, each.spec, each.origin) for each in spaces]
    with output.writing() as draft:
        if kind == ".npy":
            _write_npy(draft, stores[0], entries)
        elif kind == ".parquet":
            _write_parquet(draft, stores[0], entries, keep_texts)
        else:
            for store in stores:
                _write_cache(draft, store, entries, keep_texts)
    return len(entries)


def _blocks(store: SpaceStore, entries: list[Entry]) -> Iterator[tuple[list[Entry], np.ndarray]]:
    rest = iter(entries)
    while block := list(islice(rest, _BLOCK_ROWS)):
        found = store.read(keys_of([entry.text for entry in block], store.spec.spans))
        if not found.hit.all():
            raise MissingVectors("texts were removed during the export; run it again.")
        yield block, found.vectors


def _write_npy(path: Path, store: SpaceStore, entries: list[Entry]) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": (len(entries), store.spec.dim)}
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for _, vectors in _blocks(store, entries):
            file.write(vectors.astype("<f4", copy=False).data)


def _write_parquet(path: Path, store: SpaceStore, entries: list[Entry], texts: bool) -> None:
    arrow, parquet = require("pyarrow", "formats"), require("pyarrow.parquet", "formats")
    fields = [("id", arrow.string()), *[("text", arrow.large_string())] * texts]
    fields += [("span", arrow.string())] * store.spec.spans
    fields += [("vector", arrow.list_(arrow.float32(), store.spec.dim))]
    schema = arrow.schema(fields, metadata={"embedcache.spec": store.spec.canonical()})
    with parquet.ParquetWriter(path, schema) as writer:
        for block, vectors in _blocks(store, entries):
            spans = (entry.text for entry in block if isinstance(entry.text, Span))
            columns = {
                "id": [entry.id for entry in block],
                "text": [text_of(entry.text) for entry in block],
                "span": [f"{span.start}:{span.end}" for span in spans],
                "vector": arrow.FixedSizeListArray.from_arrays(vectors.ravel(), store.spec.dim),
            }
            writer.write_table(arrow.table([columns[name] for name in schema.names], schema=schema))


def _write_cache(root: Path, store: SpaceStore, entries: list[Entry], texts: bool) -> None:
    keys = keys_of([entry.text for entry in entries], store.spec.spans)

    def copy(shards: list[Shard]) -> None:
        for group in compaction.within_cap(shards):
            found = locate_exactly(group, keys)
            picks = [(shard, shard.sound_rows(np.unique(rows))) for shard, _, rows in found]
            # A shard with no rows may be the one that records a name of the model.
            picks += [(shard, np.empty(0, np.int64)) for shard in group if not shard.rows]
            if picks:
                copy_rows(picks, root / store.spec.id, texts)

    SpaceStore(root, store.spec, store.origin).copy_identity_of(store)
    store.with_shards(copy)
