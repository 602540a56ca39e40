"""The model as sentence-transformers runs it: the fallback, and the measure of the other paths."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedcache.encoders.hub import Located
from embedcache.encoders.transformer import checks, probes
from embedcache.encoders.transformer.batch import Batch, Budget, Picks, View, average, send
from embedcache.encoders.transformer.families import FAMILIES
from embedcache.encoders.transformer.numerics import default_numerics
from embedcache.encoders.transformer.packed import Dense, Head
from embedcache.encoders.transformer.weights import Affine
from embedcache.errors import ModelError, first_line
from embedcache.spec import Origin, Spec

_TASKS = ("query", "document")


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the report of unused language-model heads, which every plain encoder prints."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


@default_numerics()
def load_model(located: Located) -> Any:
    """Load on the CPU in fp32, whatever the checkpoint's own type. No remote code is run."""
    from sentence_transformers import SentenceTransformer

    folder = located.path
    checks.check_kind(folder, located.source)
    try:
        with quiet_transformers():
            model = SentenceTransformer(
                str(folder),
                device="cpu",
                local_files_only=True,
                model_kwargs={"dtype": torch.float32},
            )
    except Exception as error:  # A damaged model fails in any of several libraries.
        checks.check_known(folder, located.source)
        raise ModelError(
            f"cannot load the model in {folder} ({first_line(error)}); give --model a "
            "sentence-transformers model, a Hugging Face encoder, or word vectors."
        ) from error
    checks.check_loaded(model, located.source)
    return model.float().eval()


def position_limit(transformer: Any) -> int | None:
    """The longest input that the model can take."""
    limit = getattr(transformer.config, "max_position_embeddings", None)
    if not isinstance(limit, int) or limit <= 0:
        return None
    table = getattr(getattr(transformer, "embeddings", None), "position_embeddings", None)
    pad_id = getattr(table, "padding_idx", None)
    return limit if pad_id is None else limit - pad_id - 1


def _is_rotary(config: Any) -> bool:
    kind = getattr(config, "position_embedding_type", None)
    return kind == "rotary" or bool(getattr(config, "rope_parameters", None))


def has_family(transformer: Any) -> bool:
    """Whether the packed path knows this architecture, as it is configured."""
    kind = type(transformer)
    return (
        kind.__name__ in FAMILIES
        and kind.__module__.startswith("transformers.")
        and not getattr(transformer, "_hf_peft_config_loaded", False)
        and FAMILIES[kind.__name__].matches(transformer.config.to_dict())
    )


class ChatTemplate:
    """Counts the tokens of texts as the model sees them, inside its chat template."""

    def __init__(self, module: Any) -> None:
        # With a tokenizer of its own, since the model's is in use on another thread.
        self._module = copy.copy(module)
        self._module.processor = copy.deepcopy(module.processor)

    def __call__(self, texts: list[str], spec: Spec) -> np.ndarray:
        whole = {
            "text": {"truncation": False, "max_length": None, "padding": False, "verbose": False},
            "common": {"return_tensors": None},
        }
        features = self._module.preprocess(
            texts, prompt=spec.prompt, task=spec.route, processing_kwargs=whole
        )
        return np.array(list(map(len, features["input_ids"])))


class Stack:
    """What a model's modules do, as far as we understand them."""

    def __init__(self, model: Any) -> None:
        self.model = model
        first, *rest = model
        self.transformer: Any = first.auto_model if _is(first, "Transformer") else None
        tokenizer = getattr(first, "tokenizer", None)
        self.tokenizer: Any = getattr(tokenizer, "backend_tokenizer", tokenizer)
        if not (hasattr(self.tokenizer, "encode_batch") or self.transformer is not None):
            self.tokenizer = None
        if hasattr(self.tokenizer, "encode_batch"):
            # A copy, since Transformers keeps changing the original's truncation and padding.
            self.tokenizer = type(self.tokenizer).from_str(self.tokenizer.to_str())
        self._head = rest if _is(first, "StaticEmbedding") else rest[1:]
        has_plain_head = not model.truncate_dim and all(
            _is(module, "Dense", "Normalize") for module in self._head
        )
        self.static = first if _is(first, "StaticEmbedding") and has_plain_head else None
        self.routers = [module for module in model.modules() if _is(module, "Router")]
        for router in self.routers:
            if router.default_route is None and "document" in router.sub_modules:
                router.default_route = "document"  # As `Router.for_query_document` has it.
        self.template = None
        if self.transformer is not None and "message" in first.modality_config:
            self.template = ChatTemplate(first)
        self.pooling = None
        if (
            self.transformer is not None
            and hasattr(self.tokenizer, "encode_batch")
            and list(getattr(first, "modality_config", ["text"])) == ["text"]
            and not getattr(first, "processing_kwargs", None)
            and getattr(tokenizer, "truncation_side", None) == "right"
            and has_plain_head
            and rest
            and _is(rest[0], "Pooling")
            and rest[0].include_prompt
            and rest[0].pooling_mode in ("mean", "cls", "lasttoken")
        ):
            self.pooling = rest[0].pooling_mode

    @property
    def packable(self) -> bool:
        expands = getattr(self.model[0], "query_expansion", None)
        return self.pooling is not None and has_family(self.transformer) and not expands

    def origin(self, name: str, located: Located, fingerprint: str) -> Origin:
        model, transformer = self.model, self.transformer
        layers = hidden = positions = limit = None
        if transformer is not None:
            layers = getattr(transformer.config, "num_hidden_layers", None)
            hidden = getattr(transformer.config, "hidden_size", None)
            positions = position_limit(transformer)
            # A tokenizer with no limit gives a huge number in its place.
            limit = min(model.max_seq_length or 1 << 30, positions or 1 << 30)
            if positions and _is_rotary(transformer.config):  # No table of positions runs out.
                positions = max(positions, min(model.max_seq_length or 0, 1 << 30))
        limits = self._take_limits(positions)
        prompts = {key: text or "" for key, text in model.prompts.items()}
        # sentence-transformers adds an empty `document` prompt, which would hide these.
        stand_in = prompts.get("passage") or prompts.get("corpus") or ""
        prompts["document"] = prompts.get("document") or stand_in
        return Origin(
            "transformer",
            name,
            located.source,
            fingerprint,
            dim=model.encode(["a"], show_progress_bar=False).shape[1],
            commit=located.commit,
            hidden=hidden,
            layers=layers,
            max_tokens=limit if limit != 1 << 30 else None,
            positions=positions,
            pooling=self.pooling if self._pools_plainly() else None,
            normalizes=_is(model[-1], "Normalize") and not model.truncate_dim,
            prompts=prompts,
            default_prompt=prompts.get(model.default_prompt_name, ""),
            routes=self._routes(),
            limits=limits,
            template=self.template is not None,
        )

    def _take_limits(self, positions: int | None) -> dict[str, int] | None:
        """Move `query_length` and `document_length` out of the model, so that a spec decides.

        A Router's routes apply them by themselves.
        """
        limits = {}
        for task in _TASKS if self.transformer is not None and not self.routers else ():
            if length := getattr(self.model[0], f"{task}_length", None):
                limits[task] = min(length, positions or length)
                setattr(self.model[0], f"{task}_length", None)
        return limits or None

    def _routes(self) -> dict[str, int] | None:
        """The width of queries and of documents, if they do not take the default route."""
        if not (self.routers or self.template or getattr(self.model[0], "query_expansion", None)):
            return None
        routes, plain = {}, self.model.encode(probes.AWKWARD, show_progress_bar=False)
        for task in _TASKS:
            with suppress(ValueError):  # Its routes are for other tasks.
                vectors = self.model.encode(probes.AWKWARD, task=task, show_progress_bar=False)
                if not np.array_equal(vectors, plain):
                    routes[task] = vectors.shape[1]
        return routes or None

    def _pools_plainly(self) -> bool:
        """Whether a spec may name the pooling. That of the last token stays "model" in a spec."""
        return self.pooling != "lasttoken" and all(_is(each, "Normalize") for each in self._head)

    def head(self) -> Head:
        """What the model does to its pooled vector."""
        modules = (m for m in self._head if m.module_output_name == "sentence_embedding")
        return [_dense(module) if _is(module, "Dense") else None for module in modules]


def _dense(module: Any) -> Dense:
    tensors, residual = module.state_dict(), None
    if module.use_residual:
        residual = tensors.get("residual.weight", torch.eye(module.in_features))
    linear = Affine(tensors["linear.weight"], tensors.get("linear.bias"))
    return Dense(linear, type(module.activation_function).__name__, residual)


def _is(module: Any, *names: str) -> bool:
    kind = type(module)
    return kind.__name__ in names and kind.__module__.startswith("sentence_transformers.")


class Reference:
    """Runs padded batches of texts of like token counts through the model's own modules."""

    padded = True

    def __init__(
        self, model: Any, origin: Origin, device: torch.device, dtype: torch.dtype, pads: bool
    ) -> None:
        """Without `pads`, only texts of one length run together."""
        self.same_length = not pads
        if (device.type, dtype) != ("cpu", torch.float32):
            model = copy.deepcopy(model)
            for parameter in model.parameters():  # Not buffers, such as rotary frequencies.
                parameter.data = parameter.data.to(dtype)
            model.to(device)
        self._model = model
        self._origin = origin
        self.device = device
        self.budget = Budget(2048 if device.type == "cpu" else 16384)

    @torch.inference_mode()
    def __call__(self, batch: Batch, picks: Picks) -> dict[View, Tensor]:
        with default_numerics(self.device.type):
            return self._pooled(batch, picks)

    def _pooled(self, batch: Batch, picks: Picks) -> dict[View, Tensor]:
        results = {}
        for view in picks:
            if (view.pool, view.layer) == ("model", self._origin.layers):
                results[view] = self._encode(batch, picks[view][:, 0].tolist(), view.route)
        if rest := [view for view in picks if view not in results]:
            states, mask = self._states(batch)
            for view in rest:
                results[view] = average(states[view.layer][mask], batch, picks[view])
        return results

    def _encode(self, batch: Batch, chosen: list[int], route: str | None) -> Tensor:
        if batch.limit is not None:
            self._model.max_seq_length = batch.limit
        vectors = self._model.encode(
            [batch.texts[position] for position in chosen],
            prompt=batch.prompt,
            batch_size=len(chosen),
            convert_to_tensor=True,
            show_progress_bar=False,
            **({"task": route} if route else {}),
        )
        return vectors.float()

    def _states(self, batch: Batch) -> tuple[Any, Tensor]:
        transformer = self._model[0].auto_model
        mask = send(batch.mask, self.device)
        ids = torch.full_like(mask, transformer.config.pad_token_id or 0, dtype=torch.long)
        ids[mask] = send(batch.ids, self.device)
        output = transformer(input_ids=ids, attention_mask=mask.long(), output_hidden_states=True)
        return output.hidden_states, mask
