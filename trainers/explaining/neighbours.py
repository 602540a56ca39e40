"""The labelled rows nearest to a row. The run has their keys, and the cache their texts."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

import embedcache
from embedcache import Space
from embedcache.encoders.model_files import is_at_hand
from embedcache.keys import KEY_BYTES, keys_of, text_of
from embedcache.lookup import stored_texts, stored_vectors
from trainers.data.pairs import Pairs
from trainers.features.vectors import joined_units
from trainers.models.zero_shot import ZERO_SHOT
from trainers.runs.held_out import holds, shortened
from trainers.runs.loading import OpenRun
from trainers.runs.record import HELD_OUT

log = logging.getLogger(__name__)

NEAREST = 3
_KEYS, _LABELS = "labelled.safetensors", "labelled.json"


def write_labelled(folder: Path, pairs: Pairs, spaces: Sequence[Space]) -> None:
    """Into the held-out folder, which a bundle and a pickle leave behind."""
    if pairs:
        (place := folder / HELD_OUT).mkdir(exist_ok=True)
        save_file({"keys": _keys(pairs, spaces)}, place / _KEYS)
        rows = [[row.id or row.place, row.label] for row in pairs.rows]
        (place / _LABELS).write_text(json.dumps(rows) + "\n")


def _keys(pairs: Pairs, spaces: Sequence[Space]) -> np.ndarray:
    texts = [text for row in pairs.rows for text in row.texts]
    spans = any(space.spec.spans for space in spaces)
    return keys_of(texts, spans).reshape(len(pairs), -1, KEY_BYTES)


class Neighbours:
    """By the mean cosine over the run's spaces, and over a pair's two texts."""

    def __init__(self, opened: OpenRun) -> None:
        self._opened, self._spaces = opened, list[Space]()
        if opened.run.trainer == ZERO_SHOT:  # It has no labelled rows.
            return
        if not (opened.folder and opened.shards and holds(opened.folder, opened.run, _KEYS)):
            log.info("There are no neighbours: only the folder of a run lists its labelled rows.")
            return
        self._keys = load_file(opened.folder / HELD_OUT / _KEYS)["keys"]
        self._rows = json.loads((opened.folder / HELD_OUT / _LABELS).read_bytes())
        flat = self._keys.reshape(-1, KEY_BYTES)
        own = opened.pipeline.vector_spaces
        found: dict[Space, tuple[np.ndarray, np.ndarray]] = {}
        # A trainer that reads no vectors borrows those of any encoder that has its rows.
        for space in own or [x for x in embedcache.spaces(opened.shards) if is_at_hand(x.origin)]:
            hit, vectors = stored_vectors(opened.shards, space, flat)
            if hit.any() and (own or not found):
                found[space] = hit, vectors
        if not found:
            log.info("There are no neighbours: %s lacks the labelled rows.", opened.shards)
            return
        self._spaces = list(found)
        self._reader = replace(opened, spaces=self._spaces, model=None) if not own else opened
        hits = np.all([hit for hit, _ in found.values()], axis=0).reshape(self._keys.shape[:2])
        self._usable = np.flatnonzero(hits.all(axis=1))
        kept = (self._usable[:, None] * hits.shape[1] + np.arange(hits.shape[1])).ravel()
        self._vectors = self._joined([vectors[kept] for _, vectors in found.values()])

    def of(self, pairs: Pairs, but_itself: bool = False) -> list[list[dict[str, Any]]]:
        if not (self._spaces and len(self._usable)):
            return [[] for _ in pairs.rows]
        tables = self._reader.vectors(
            [text for row in pairs.rows for text in row.texts], keep=False
        )
        queries = self._joined([tables[space.id] for space in self._spaces])
        found = []
        for query, keys in zip(queries, _keys(pairs, self._spaces), strict=True):
            orders = (query, query[::-1])[: len(query)]
            cosines = np.max([np.tensordot(self._vectors, x) for x in orders], axis=0) / len(query)
            best = np.argsort(-cosines, kind="stable")[: NEAREST + 1].tolist()
            best = [
                x for x in best if not but_itself or (self._keys[self._usable[x]] != keys).any()
            ]
            found.append([self._describe(self._usable[x], cosines[x]) for x in best[:NEAREST]])
        return found

    def _joined(self, tables: list[np.ndarray]) -> np.ndarray:
        """Return (rows, texts of a row, all the spaces' dimensions)."""
        joined = joined_units(tables)
        return joined.reshape(-1, self._keys.shape[1], joined.shape[1])

    def _describe(self, at: int, cosine: float) -> dict[str, Any]:
        """A cache that keeps no texts gives None for them."""
        name, label = self._rows[at]
        texts = stored_texts(self._opened.shards, self._spaces[0], self._keys[at])
        shown = [text and shortened(text_of(text)) for text in texts]
        found = {"text": shown[0]} if len(shown) == 1 else {"texts": shown}
        return found | {"label": label, "similarity": round(float(cosine), 3), "row": name}
