"""The encoders that `auto` starts with in an empty cache."""

from __future__ import annotations

import re
from typing import Any

from embedcache.keys import text_of
from trainers.data.pairs import Pairs, all_spans, rows_by_group
from trainers.tasks import Task

Encoder = tuple[str, dict[str, Any]]  # A model, and `build`'s keywords.

_BASE, _LARGE = "FacebookAI/xlm-roberta-base", "FacebookAI/xlm-roberta-large"
_SPAN_LAYERS = {_BASE: [0, 2, 4, 6, 8, 10, 11, 12], _LARGE: [4, 8, 10, 12, 14, 16, 18]}
# Beside a fine-tuned model, the large one's higher layers add little, and they need fp32.
_LOW_SPAN_LAYERS = _SPAN_LAYERS | {_LARGE: [4, 8, 10]}
_AMPLE_BUDGET = 1200
_MORE_FOR_ENGLISH = (
    *("all-MiniLM-L12-v2", "intfloat/e5-small-v2", "paraphrase-multilingual-MiniLM-L12-v2"),
    *("sentence-transformers/all-roberta-large-v1", "intfloat/e5-base-v2"),
    "sentence-transformers/paraphrase-mpnet-base-v2",
)
_E5: Encoder = "intfloat/e5-base-v2", {"prompt": "query: "}  # Its authors' prompt for features.
_FEW_CHARS = 500_000  # Up to so much text, a large encoder takes minutes on a laptop.
# Words that are common in English, and rare in the other languages of its alphabet.
_ENGLISH = {"the", "and", "are", "with", "that", "this", "you", "for", "it", "not", "what", "how"}
_ENGLISH |= {"can", "have", "my", "please", "there", "would"}
_ENGLISH_SHARE = 0.06
_GROUP_ROWS = 20  # A group of so many may be a language of its own.


def default_encoders(
    pairs: Pairs, task: Task, budget: float = 0, fine_tunes: bool = False
) -> list[Encoder]:
    ample = budget >= _AMPLE_BUDGET
    if all_spans(pairs):
        window = {"pool": "span", "max_tokens": 64}
        models = _LOW_SPAN_LAYERS if ample and fine_tunes else _SPAN_LAYERS
        return [(model, window | {"layer": layers}) for model, layers in models.items()]
    texts = _texts(pairs, task)
    groups = [
        pairs.take(rows) for rows in rows_by_group(pairs).values() if len(rows) >= _GROUP_ROWS
    ]
    english = all(map(is_english, [texts, *(_texts(each, task) for each in groups)]))
    if task.name != "score" and not pairs.paired:
        if not english:
            return [("paraphrase-multilingual-mpnet-base-v2", {}), ("LaBSE", {})]
        few = sum(map(len, texts)) <= _FEW_CHARS
        return [("mixedbread-ai/mxbai-embed-large-v1" if few else "all-mpnet-base-v2", {}), _E5]
    if english:
        more = _MORE_FOR_ENGLISH if ample and task.name == "score" and pairs.paired else ()
        return [(model, {}) for model in ("all-mpnet-base-v2", "all-MiniLM-L6-v2", *more)]
    layers = {"pool": "mean", "layer": [0, 4, 8, 12]}
    return [("paraphrase-multilingual-MiniLM-L12-v2", {}), ("LaBSE", {}), ("LaBSE", layers)]


def _texts(pairs: Pairs, task: Task) -> list[str]:
    return [text_of(each.text) for each in task.entries(pairs)]


def is_english(texts: list[str]) -> bool:
    """By the share of words, since most short messages hold none of any list."""
    sample = " ".join(text[:1000] for text in texts[:: max(1, len(texts) // 500)]).lower()
    words = re.findall(r"[a-z]+|[^\W\d_]", sample)
    return sum(word in _ENGLISH for word in words) >= _ENGLISH_SHARE * len(words)
