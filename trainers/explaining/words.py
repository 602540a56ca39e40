"""The words that moved a prediction, found by leaving each one out (occlusion)."""

from __future__ import annotations

import re
from collections.abc import Callable, Set
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from embedcache import Span
from embedcache.keys import Text
from embedcache.tables import Row
from trainers.data.pairs import Pairs
from trainers.runs.loading import OpenRun
from trainers.tasks import Classes, Task

MOST_WORDS = 5
_LEAST_SHARE = 0.1  # Of the strongest word's effect.
# A row of more words is narrowed down first: of so many stretches of it, the best few are kept.
_TRIED_ALONE, _STRETCHES, _KEPT_STRETCHES = 64, 32, 6
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"  # In these scripts, each character counts as a word.
_PUNCTUATION = r"!-/:-@\[-`{-~\u00a1-\u00bf\u2000-\u206f\u3000-\u303f\uff01-\uff0f\uff1a-\uff20"
_LETTER = rf"[^\s{_PUNCTUATION}{_UNSPACED}]"
_WORD = re.compile(rf"[{_UNSPACED}]|{_LETTER}+(?:['’-]{_LETTER}+)*|[?!]")


def decisive_words(opened: OpenRun, row: Row, prediction: Any) -> list[str]:
    """The words whose removal most lowers the prediction's probability, or moves a score."""
    task = opened.pipeline.task
    names = [
        name for name, each in zip(row.fields, task.fields, strict=False) if each.kind == "text"
    ]
    parts = [part for text in row.texts for part in _removable(text)]
    parts += [cell for name in names if isinstance(cell := row.fields[name], str)]
    spelt = {word.casefold(): word for word in _WORD.findall(" ".join(parts))}

    def effects(groups: list[list[str]]) -> np.ndarray:
        variants = Pairs([_without(row, names, {*group}) for group in [[], *groups]])
        data = opened.dataset(variants, partial(opened.vectors, keep=False))
        return _effects(task, opened.pipeline.outputs(data), prediction)

    if not (words := _narrowed([*spelt], effects)):
        return []
    found = effects([[word] for word in words])
    best = np.argsort(-found, kind="stable")[:MOST_WORDS]
    return [spelt[words[at]] for at in best if found[at] > max(1e-6, _LEAST_SHARE * found.max())]


def _narrowed(words: list[str], effects: Callable[[list[list[str]]], np.ndarray]) -> list[str]:
    while len(words) > _TRIED_ALONE:
        size = -(-len(words) // _STRETCHES)
        stretches = [words[start : start + size] for start in range(0, len(words), size)]
        best = np.argsort(-effects(stretches), kind="stable")[:_KEPT_STRETCHES]
        words = [word for at in sorted(best) for word in stretches[at]]
    return words


def _effects(task: Task, outputs: np.ndarray, prediction: Any) -> np.ndarray:
    """Of each variant, against the whole row, which comes first. Log odds do not saturate."""
    if not isinstance(task, Classes):
        return np.asarray(np.abs(outputs[1:] - outputs[0]))
    shares, [said] = outputs.clip(1e-12, 1 - 1e-12), task.marks([prediction])
    odds = np.log(shares / (1 - shares))
    support = odds[:, said].sum(axis=1) if said.any() else -odds.max(axis=1)
    return np.asarray(support[0] - support[1:])


def _removable(text: Text) -> list[str]:
    """A target word always stays."""
    return [text.text[: text.start], text.text[text.end :]] if isinstance(text, Span) else [text]


def _without(row: Row, text_fields: list[str], words: Set[str]) -> Row:
    def cut(part: str) -> str:
        left = _WORD.sub(lambda found: "" if found[0].casefold() in words else found[0], part)
        return part if left == part else re.sub(" +", " ", left)

    def of_text(text: Text) -> Text:
        if not isinstance(text, Span):
            return text if (left := cut(text)) == text else left.strip() or "."
        before, after = map(cut, _removable(text))
        target = text.text[text.start : text.end]
        return Span(before + target + after, len(before), len(before) + len(target))

    fields = {n: cut(x) for n in text_fields if isinstance(x := row.fields[n], str)}
    return replace(row, texts=tuple(map(of_text, row.texts)), fields=row.fields | fields)
