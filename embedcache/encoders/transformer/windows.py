"""Tokenising, and cutting each text into the windows that the model will see."""

from __future__ import annotations

import json
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from hashlib import sha256
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from embedcache.encoders.transformer.batch import Batch
from embedcache.errors import TextError, UsageError
from embedcache.keys import Span, Text, text_of
from embedcache.spec import Spec

Ids = tuple[int, ...]


class Window(NamedTuple):
    ids: Ids
    text: str  # What the ids stand for, for a model that tokenises for itself.
    target: tuple[int, int] = (0, 0)  # The positions that span pooling averages.
    weight: int = 1  # Its share of a chunked text.


class Windows(NamedTuple):
    """Many windows, as an array for each field."""

    numbers: np.ndarray  # In the `Cutter` that made them.
    owners: np.ndarray  # The index of the text that each is from.
    targets: np.ndarray
    weights: np.ndarray


class Tokenised:
    """Whole texts' tokens, end to end."""

    def __init__(self, batch: Batch, encodings: Sequence[Any] = ()) -> None:
        self.batch, self.lengths, self._encodings = batch, batch.lengths, encodings

    def ids(self, row: int) -> Ids:
        return tuple(self.batch.ids[self.batch.bounds[row] : self.batch.bounds[row + 1]].tolist())

    def layout(self, row: int, prompt_length: int) -> tuple[list[tuple[int, int]], int, int]:
        """A text's offsets, and the range of its own tokens: no prompt, and no special ones."""
        start, end = 0, int(self.lengths[row])
        if not self._encodings:
            return [], start, end
        offsets, added = self._encodings[row].offsets, self._encodings[row].special_tokens_mask
        while start < end and (
            added[start] or (prompt_length and offsets[start][1] <= prompt_length)
        ):
            start += 1
        while end > start and added[end - 1]:
            end -= 1
        return offsets, start, end


class Tokeniser:
    special = True  # Whether special tokens are added.

    def __init__(
        self,
        tokenizer: Any,
        template: Callable[[list[str], Spec], np.ndarray] | None = None,
    ) -> None:
        """Takes a `tokenizers.Tokenizer` of its own, a slow Transformers one, or None for words.

        `template` counts the tokens of texts inside the model's chat template, if it has one.
        """
        self.template = template
        self.has_offsets = hasattr(tokenizer, "encode_batch")
        if self.has_offsets:
            tokenizer.no_truncation()
            tokenizer.no_padding()
        self._tokenizer = tokenizer
        self.fast = tokenizer if self.has_offsets else None

    def __call__(self, texts: list[str], prompt: str = "", offsets: bool = False) -> Tokenised:
        """Offsets cost a third more, so without `offsets` they are all zero."""
        whole = [prompt + text for text in texts] if prompt else texts
        if self.has_offsets:
            encode = self._tokenizer.encode_batch if offsets else self._tokenizer.encode_batch_fast
            encodings = encode(whole, add_special_tokens=self.special)
            return Tokenised(Batch.of(encodings, attrgetter("ids")), encodings)
        if self._tokenizer is None:
            return Tokenised(Batch.of([list(map(hash, text.split())) for text in whole]))
        return Tokenised(Batch.of(self._tokenizer(whole, verbose=False).input_ids))

    def ids(self, text: str) -> list[int]:
        """One text's tokens, from a fast tokenizer."""
        [encoding] = self._tokenizer.encode_batch_fast([text], add_special_tokens=self.special)
        return encoding.ids

    def digest(self, texts: Sequence[Text]) -> str:
        """A hash of the texts' token ids, which tells when a library tokenises in another way."""
        tokens = self(list(map(text_of, texts)))
        ids = [] if self._tokenizer is None else list(map(tokens.ids, range(len(texts))))
        return sha256(json.dumps(ids).encode()).hexdigest()[:16]


class Cutter:
    """Tokenises distinct strings once, and numbers the windows that specs cut from them.

    A whole string's number is its row. Parts of strings come after those, each distinct one once.
    """

    def __init__(self, tokeniser: Tokeniser, strings: list[str], specs: Sequence[Spec]) -> None:
        """The specs share a prompt."""
        offsets = any(spec.spans or spec.long == "chunk" or spec.prompt for spec in specs)
        self.tokens = tokeniser(strings, specs[0].prompt, offsets)
        self._tokeniser, self._strings = tokeniser, strings
        self._parts: dict[Hashable, tuple[int, Window]] = {}
        self._counts: dict[str | None, np.ndarray] = {}  # Inside the chat template, by route.

    def counts(self, spec: Spec) -> np.ndarray:
        """Each string's tokens. Only the model's own pooling puts it in a chat template."""
        template = self._tokeniser.template
        # A space of chunks that left no room for the template must go on in the same way.
        if not template or spec.pool != "model" or (spec.long == "chunk" and not spec.template):
            return self.tokens.lengths
        if spec.route not in self._counts:
            self._counts[spec.route] = template(self._strings, spec)
        return self._counts[spec.route]

    def cut(
        self, spec: Spec, texts: Sequence[Text], indexes: np.ndarray, rows: np.ndarray, alone: bool
    ) -> Windows:
        """The windows of the texts at `indexes`, whose strings are at `rows`.

        With `alone`, a chunk gets the tokens that its string has alone, as a text of its own would.
        """
        counts = self.counts(spec)
        lengths = counts[rows]
        fits = lengths <= (spec.max_tokens or np.inf)
        if spec.long == "error" and not fits.all():
            raise TextError(
                int(indexes[~fits][0]),
                f"it has {lengths[~fits][0]} tokens and the limit is {spec.max_tokens}; "
                "shorten it, raise --max-tokens, or use --long truncate or chunk",
            )
        plain = fits & (not spec.spans)  # Most texts, which need no work of their own.
        table = np.zeros((plain.sum(), 5), np.int64)
        table[:, 0], table[:, 1], table[:, 4] = rows[plain], indexes[plain], 1
        others = []
        for index, row, is_whole in np.column_stack([indexes, rows, fits])[~plain].tolist():
            reserved = int(counts[row] - self.tokens.lengths[row]) if spec.long == "chunk" else 0
            for window in _cut_one(spec, texts[index], self.tokens, row, reserved):
                number = row if is_whole else self._number(spec, window, alone)
                others.append((number, index, *window.target, window.weight))
        table = np.concatenate([table, np.array(others, np.int64).reshape(-1, 5)])
        return Windows(table[:, 0], table[:, 1], table[:, 2:4], table[:, 4])

    def batch(self, with_texts: bool) -> Batch:
        """Every window, by its number."""
        whole, parts = self.tokens.batch, [window for _, window in self._parts.values()]
        cut = Batch.of([window.ids for window in parts])
        return Batch(
            np.concatenate([whole.ids, cut.ids]),
            np.concatenate([whole.bounds, whole.bounds[-1] + cut.bounds[1:]]),
            [*self._strings, *(window.text for window in parts)] if with_texts else (),
        )

    def _number(self, spec: Spec, window: Window, alone: bool) -> int:
        if alone:
            tokens = self._tokeniser([window.text], spec.prompt, offsets=True)
            [window] = _cut_one(replace(spec, long="truncate"), window.text, tokens, 0)
        new = len(self._strings) + len(self._parts), window
        return self._parts.setdefault((window.ids, window.text), new)[0]


def _cut_one(
    spec: Spec, text: Text, tokens: Tokenised, row: int, reserved: int = 0
) -> list[Window]:
    """`reserved` tokens of each window are left for a chat template."""
    ids, plain, shift = tokens.ids(row), text_of(text), len(spec.prompt)
    offsets, head, end = tokens.layout(row, shift)
    first = last = 0
    if spec.spans:
        assert isinstance(text, Span)
        # The tokens that overlap the span; the nearest one if the tokenizer dropped it whole.
        first = min(
            bisect_left(offsets, text.start + shift + 1, head, end, key=_token_end), end - 1
        )
        last = max(bisect_left(offsets, text.end + shift, head, end, key=_token_start), first + 1)
    if spec.max_tokens is None or len(ids) + reserved <= spec.max_tokens:
        return [Window(ids, plain, (first, last))]
    room = spec.max_tokens - reserved - head - (len(ids) - end)
    if room < 1:
        filler = "chat template" if reserved else "prompt"
        raise UsageError(f"the {filler} fills all {spec.max_tokens} tokens; raise --max-tokens.")

    def window(start: int) -> Ids:
        return ids[:head] + ids[start : min(start + room, end)] + ids[end:]

    if spec.spans:
        start = max(head, min((first + last - room) // 2, first, end - room))
        return [
            Window(window(start), plain, (first - start + head, min(last - start, room) + head))
        ]
    if spec.long == "truncate":
        return [Window(window(head), plain)]
    chunks = []
    for start in range(head, end, room):
        stop = min(start + room, end)
        low, high = max(0, offsets[start][0] - shift), offsets[stop - 1][1] - shift
        chunks.append(Window(window(start), plain[low:high], weight=stop - start))
    return chunks


def _token_start(offset: tuple[int, int]) -> int:
    return offset[0]


def _token_end(offset: tuple[int, int]) -> int:
    return offset[1]
