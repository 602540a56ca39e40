"""Tokenising, and cutting each text into the windows that the model will see."""

from __future__ import annotations

import json
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple

from embedcache.errors import TextError, UsageError
from embedcache.keys import Span, Text, text_of
from embedcache.spec import Spec


class Window(NamedTuple):
    ids: tuple[int, ...]
    text: str  # What the ids stand for, for a model that tokenises for itself.
    target: tuple[int, int]  # The positions that span pooling averages.
    weight: int  # Its share of a chunked text.


@dataclass(frozen=True)
class Tokens:
    """A whole text's tokens. The first `head` (special tokens and prompt) open every window."""

    ids: list[int]
    offsets: list[tuple[int, int]]
    head: int
    tail: int


class Tokeniser:
    def __init__(self, tokenizer: Any) -> None:
        """Takes a `tokenizers.Tokenizer`, a slow Transformers one, or None to count words."""
        self.has_offsets = hasattr(tokenizer, "encode_batch")
        if self.has_offsets:
            # A copy, since Transformers keeps changing the original's truncation and padding.
            tokenizer = type(tokenizer).from_str(tokenizer.to_str())
            tokenizer.no_truncation()
            tokenizer.no_padding()
        self._tokenizer = tokenizer

    def __call__(self, texts: Sequence[Text], prompt: str) -> list[Tokens]:
        whole = [prompt + text_of(text) for text in texts]
        if self.has_offsets:
            return [_split(found, len(prompt)) for found in self._tokenizer.encode_batch(whole)]
        if self._tokenizer is None:
            return [Tokens(list(map(hash, text.split())), [], 0, 0) for text in whole]
        return [Tokens(ids, [], 0, 0) for ids in self._tokenizer(whole, verbose=False).input_ids]

    def digest(self, texts: Sequence[Text]) -> str:
        """A hash of the texts' token ids, which tells when a library tokenises in another way."""
        ids = [] if self._tokenizer is None else [tokens.ids for tokens in self(texts, "")]
        return sha256(json.dumps(ids).encode()).hexdigest()[:16]


def _split(encoding: Any, prompt_length: int) -> Tokens:
    ids, offsets, added = encoding.ids, encoding.offsets, encoding.special_tokens_mask
    end = len(ids)
    head = 0
    while head < end and (added[head] or (prompt_length and offsets[head][1] <= prompt_length)):
        head += 1
    while end > head and added[end - 1]:
        end -= 1
    return Tokens(ids, offsets, head, len(ids) - end)


def cut(index: int, text: Text, tokens: Tokens, spec: Spec) -> tuple[list[Window], bool]:
    """Return the text's windows under a spec, and whether any of it is left out."""
    ids, head, plain = tokens.ids, tokens.head, text_of(text)
    end = len(ids) - tokens.tail
    first, last = _target(text, tokens, len(spec.prompt)) if spec.spans else (0, 0)
    if spec.max_tokens is None or len(ids) <= spec.max_tokens:
        return [Window(tuple(ids), plain, (first, last), 1)], False
    if spec.long == "error":
        raise TextError(
            index,
            f"it has {len(ids)} tokens and the limit is {spec.max_tokens}; shorten it, "
            "raise --max-tokens, or use --long truncate or chunk",
        )
    room = spec.max_tokens - head - tokens.tail
    if room < 1:
        raise UsageError(f"the prompt fills all {spec.max_tokens} tokens; raise --max-tokens.")

    def window(start: int) -> tuple[int, ...]:
        return (*ids[:head], *ids[start : min(start + room, end)], *ids[end:])

    if spec.spans:
        start = max(head, min((first + last - room) // 2, first, end - room))
        target = (first - start + head, min(last - start, room) + head)
        return [Window(window(start), plain, target, 1)], True
    if spec.long == "truncate":
        return [Window(window(head), plain, (0, 0), 1)], True
    chunks = []
    for start in range(head, end, room):
        stop = min(start + room, end)
        low = max(0, tokens.offsets[start][0] - len(spec.prompt))
        high = tokens.offsets[stop - 1][1] - len(spec.prompt)
        chunks.append(Window(window(start), plain[low:high], (0, 0), stop - start))
    return chunks, False


def _target(span: Text, tokens: Tokens, shift: int) -> tuple[int, int]:
    """The tokens that overlap the span; the nearest one if the tokenizer dropped it whole."""
    assert isinstance(span, Span)
    end = len(tokens.ids) - tokens.tail
    first = bisect_left(tokens.offsets, span.start + shift + 1, tokens.head, end, key=_token_end)
    last = bisect_left(tokens.offsets, span.end + shift, tokens.head, end, key=_token_start)
    first = min(first, end - 1)
    return first, max(last, first + 1)


def _token_start(offset: tuple[int, int]) -> int:
    return offset[0]


def _token_end(offset: tuple[int, int]) -> int:
    return offset[1]
