"""A model's tokens, in the form of Text Embeddings Inference's `/tokenize`."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

from embedcache.encoders.model import Model


def tokenizer_of(model: Model) -> Any:
    """The `tokenizers.Tokenizer` that a loaded model encodes with, or None if it has none."""
    return getattr(model.load(), "fast_tokenizer", None)


def tokens_of(tokenizer: Any, text: str, add_special_tokens: bool) -> list[dict[str, Any]]:
    """All of a text's tokens. As in TEI, `start` and `stop` count bytes of UTF-8."""
    encoding = tokenizer.encode(text, add_special_tokens=add_special_tokens)
    byte_offsets = [0, *accumulate(len(character.encode()) for character in text)]
    columns = encoding.ids, encoding.tokens, encoding.special_tokens_mask, encoding.offsets
    return [
        {
            "id": number,
            "text": token if special else text[start:stop],
            "special": bool(special),
            "start": None if special else byte_offsets[start],
            "stop": None if special else byte_offsets[stop],
        }
        for number, token, special, (start, stop) in zip(*columns, strict=True)
    ]
