"""An encoder as a standalone tokenizer and a module of padded token ids, which can be exported."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from tokenizers import Tokenizer
from torch import Tensor, nn

from embedcache.encoders.loading import locate_exactly
from embedcache.encoders.transformer import probes
from embedcache.encoders.transformer.reference import Stack, load_model
from embedcache.errors import ModelError
from embedcache.spec import Origin, Spec

__all__ = ["PROBES", "NotPortable", "Portable", "masked_mean", "standalone_tokenizer"]

PROBES = (*probes.ALL, probes.LONG.text)


class NotPortable(ModelError):
    """Token ids alone cannot give these vectors. The message is only the reason."""

    def __init__(self, reason: str, model: str | None = None) -> None:
        super().__init__(reason)
        self.model = model  # The encoder's name, if no other settings of it would help.


class Portable(nn.Module):
    """Gives the vectors of some specs of one model, in fp32. Padding goes on the right."""

    def __init__(
        self, origin: Origin, specs: Sequence[Spec], source: str, revision: str | None
    ) -> None:
        """The specs share their prompt and token limit. `source` is where the model is now."""
        super().__init__()
        if origin.kind != "transformer":
            kinds = {"custom": "your own function", "upstream": "behind an API"}
            raise NotPortable(f"{origin.name} is {kinds.get(origin.kind, 'a set of word vectors')}")
        stack = Stack(load_model(locate_exactly(source, revision, origin)[0]))
        for spec in specs:
            _check_portable(stack, origin.name, spec)
        self._specs, self._last_layer, self._pooling = specs, origin.layers, stack.pooling
        self.transformer, self.table = stack.transformer, None
        if stack.static is not None:
            self.table = nn.Embedding.from_pretrained(stack.static.embedding.weight.detach())
            own = stack.static.tokenizer
            limit = own.truncation and own.truncation["max_length"]
            self.tokenizer = standalone_tokenizer(own, limit, specs[0].prompt, special=False)
        else:
            own = stack.model[0].tokenizer
            self.tokenizer = standalone_tokenizer(own, specs[0].max_tokens, specs[0].prompt)
        self.head = nn.Sequential(*list(stack.model)[1 if self.table else 2 :])
        self.requires_grad_(False)

    def forward(self, ids: Tensor, mask: Tensor) -> list[Tensor]:
        """Return (texts, dim) for each spec."""
        if self.table is not None:
            states = {self._last_layer: self.table(ids)}
        else:
            inner = any(spec.layer != self._last_layer for spec in self._specs)
            output = self.transformer(
                input_ids=ids, attention_mask=mask, output_hidden_states=inner
            )
            states = dict(enumerate(output.hidden_states if inner else ()))
            states[self._last_layer] = output[0]
        return [self._vectors(spec, states[spec.layer], mask) for spec in self._specs]

    def _vectors(self, spec: Spec, states: Tensor, mask: Tensor) -> Tensor:
        pool = self._pooling if spec.pool == "model" else spec.pool
        if pool in ("cls", "lasttoken"):
            place = 1 if pool == "cls" else mask.sum(dim=1, keepdim=True)
            mask = mask * (mask.cumsum(dim=1) == place)
        vectors = masked_mean(states, mask)
        if spec.pool == "model":
            vectors = self.head({"sentence_embedding": vectors})["sentence_embedding"]
        vectors = vectors[:, : spec.dim]
        return nn.functional.normalize(vectors) if spec.normalize else vectors


def masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    """Return (texts, width). A text with no tokens gives zeros."""
    weights = mask[:, :, None].to(states.dtype)
    return (states * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)


def _check_portable(stack: Stack, name: str, spec: Spec) -> None:
    if spec.spans:
        raise NotPortable("it pools each text's target word, which token ids do not mark")
    if spec.long != "truncate":
        raise NotPortable(f"its vectors were built with --long {spec.long}, and a graph truncates")
    is_plain = stack.pooling if spec.pool == "model" else stack.transformer is not None
    if spec.route or not (is_plain or stack.static is not None):
        raise NotPortable(f"{name} is more than a transformer, a pooling and dense layers", name)


def standalone_tokenizer(
    tokenizer: Any, limit: int | None, prompt: str = "", special: bool = True
) -> Tokenizer:
    """A copy that adds the prompt, truncates and pads by itself, from any language.

    The prompt's tokens join the special ones. A normalizer that prepends its text would skip an
    empty text, and repeat the prompt after each special token within a text.
    """
    fast = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(fast, "encode_batch"):
        raise NotPortable("its encoder has no fast tokenizer")
    plain = Tokenizer.from_str(fast.to_str())
    plain.no_truncation()
    plain.no_padding()
    marked = plain.encode("a", add_special_tokens=special)
    own = [at for at, text in enumerate(marked.sequence_ids) if text == 0]
    before = marked.ids[: own[0]] + plain.encode(prompt.rstrip(), add_special_tokens=False).ids
    fields = json.loads(plain.to_str())
    fields["post_processor"] = _template(plain, before, marked.ids[own[-1] + 1 :])
    copy = Tokenizer.from_str(json.dumps(fields))
    for text in PROBES:
        if copy.encode(text).ids != plain.encode(prompt + text, add_special_tokens=special).ids:
            raise NotPortable(f"the prompt {prompt!r} is not tokenised apart from the text")
    if limit:
        copy.enable_truncation(limit)
    pad_id = getattr(tokenizer, "pad_token_id", None) or 0
    copy.enable_padding(pad_id=pad_id, pad_token=copy.id_to_token(pad_id))
    return copy


def _template(tokenizer: Tokenizer, before: list[int], after: list[int]) -> dict[str, Any]:
    """As JSON, since the constructor would read a colon in a token as its own syntax."""
    names = {number: tokenizer.id_to_token(number) for number in [*before, *after]}
    head, tail = (
        [{"SpecialToken": {"id": names[number], "type_id": 0}} for number in ids]
        for ids in (before, after)
    )
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [*head, first, *tail],
        "pair": [*head, first, *tail, second, *tail],
        "special_tokens": {x: {"id": x, "ids": [n], "tokens": [x]} for n, x in names.items()},
    }
