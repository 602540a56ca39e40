"""Static embedding models, such as Model2Vec's, which average a table's rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from embedcache.encoders.transformer.batch import Batch, Budget, Picks, View
from embedcache.encoders.transformer.numerics import default_numerics
from embedcache.encoders.transformer.packed import Head, head_on
from embedcache.encoders.transformer.windows import Tokenised, Tokeniser

_BUDGET = 1 << 16
_MANY_TEXTS = 64
_MOST_WORDS = 1 << 18


class StaticTokeniser(Tokeniser):
    """Adds no special tokens, and keeps the tokenizer's own truncation.

    Tokenising is nearly all of such a model's work, so each word's tokens are remembered,
    where the tokenizer is known to treat words apart.
    """

    special = False

    def __init__(self, tokenizer: Any) -> None:
        truncation = tokenizer.truncation
        super().__init__(type(tokenizer).from_str(tokenizer.to_str()))
        self._tokenizer = tokenizer  # The copy, which cuts nothing, stays as `fast`.
        self._limit = truncation["max_length"] if truncation else np.inf
        self._by_word = _treats_words_apart(tokenizer)
        self._words: dict[str, tuple[int, ...]] = {}

    def __call__(self, texts: list[str], prompt: str = "", offsets: bool = False) -> Tokenised:
        if not self._by_word or len(texts) < _MANY_TEXTS:
            return super().__call__(texts, prompt)
        whole = [prompt + text for text in texts] if prompt else texts
        words, known = " ".join(whole).split(" "), self._words
        if len(known) > _MOST_WORDS:
            known = self._words = {}
        new = list({*words}.difference(known))
        encodings = self._tokenizer.encode_batch_fast(new, add_special_tokens=False)
        known.update(zip(new, (tuple(encoding.ids) for encoding in encodings), strict=True))
        by_word = Batch.of(list(map(known.__getitem__, words)))
        ends = np.cumsum([0, *(text.count(" ") + 1 for text in whole)])
        batch = Batch(by_word.ids, by_word.bounds[ends])
        if batch.lengths.max() >= self._limit:
            return super().__call__(texts, prompt)
        return Tokenised(batch)


def _treats_words_apart(tokenizer: Any) -> bool:
    """Whether a text's tokens are always those of its parts between spaces, joined."""
    added = (token.content for token in tokenizer.get_added_tokens_decoder().values())
    return (
        type(tokenizer.normalizer).__name__ in ("NoneType", "BertNormalizer", "Lowercase")
        and type(tokenizer.pre_tokenizer).__name__ in ("BertPreTokenizer", "Whitespace")
        and not any(character.isspace() for token in added for character in token)
    )


class Static:
    device, padded, same_length = torch.device("cpu"), False, False

    def __init__(self, table: Tensor, head: Head) -> None:
        self._table, self._head = table, head_on(head, self.device)
        self.budget = Budget(_BUDGET)

    @torch.inference_mode()
    @default_numerics()
    def __call__(self, batch: Batch, picks: Picks) -> dict[View, Tensor]:
        ids, starts = torch.from_numpy(batch.ids), torch.from_numpy(batch.bounds[:-1])
        vectors = self._head(embedding_bag(ids, self._table, starts, mode="mean"))
        return {view: vectors[torch.from_numpy(rows[:, 0])] for view, rows in picks.items()}
