"""Why a run made its worst errors, as far as this machine can tell."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from embedcache import EmbedcacheError, Span
from embedcache.encoders.model_files import is_at_hand
from embedcache.keys import text_of
from trainers.data.pairs import Pairs
from trainers.explaining.neighbours import Neighbours
from trainers.explaining.words import decisive_words
from trainers.runs.held_out import SHOWN_CHARS, HeldOut
from trainers.scoring import Scorer

_EXPLAINED = 5


def explained(folder: Path, held: HeldOut) -> tuple[list[dict[str, Any]], str]:
    """The worst errors, the first few with their words and neighbours; and a note on those."""
    worst = held.worst(only_errors=True)
    rows = {at: held.predictions.pairs.rows[at] for at in list(worst)[:_EXPLAINED]}
    whole = {
        at: x for at, x in rows.items() if all(0 < len(text_of(t)) <= SHOWN_CHARS for t in x.texts)
    }
    note = ""
    try:
        note = _add_reasons(folder, whole, worst) if whole else ""
    except EmbedcacheError as error:
        note = f"They are not explained: {error}"
    return list(worst.values()), note


def _add_reasons(folder: Path, rows: dict[int, Any], worst: dict[int, dict[str, Any]]) -> str:
    opened = Scorer.load(folder, keep=False).opened
    spaces = opened.pipeline.spaces
    targets = any(isinstance(text, Span) for row in rows.values() for text in row.texts)
    if opened.run.fields or targets or any(space.spec.spans for space in spaces):
        return "A run keeps only its errors' texts, so use predict --explain to see why it erred."
    away = [space.origin.name for space in spaces if not is_at_hand(space.origin)]
    opened.encode = not away  # A report downloads nothing, and pays no API.
    near = Neighbours(opened).of(Pairs([*rows.values()]), but_itself=True)
    for (at, row), neighbours in zip(rows.items(), near, strict=True):
        worst[at]["neighbours"] = neighbours
        worst[at]["words"] = [] if away else decisive_words(opened, row, worst[at]["prediction"])
    if away:
        return f"The words that count are left out, since {away[0]} is not on this machine."
    if not opened.pipeline.task.classes:
        return "The words are those that change the saved model's score most, up or down."
    return "The words are those that move the saved model towards the prediction."
