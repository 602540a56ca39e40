"""A run as one torch module, from token ids to its outputs. It refuses what it cannot match."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from embedcache import Space
from embedcache.encoders.transformer.portable import NotPortable, Portable
from trainers.data.classes import listed
from trainers.data.pairs import Pairs
from trainers.dataset import Dataset
from trainers.export import models, steps, tokens
from trainers.export.features import OF_VECTORS, Features
from trainers.export.fine_tuned import FineTuned
from trainers.matrix import Matrix
from trainers.models.auto import FINE_TUNED, Auto
from trainers.models.base import Model
from trainers.models.neural.siamese import Siamese
from trainers.models.zero_shot import ZeroShot
from trainers.pipeline import Pipeline
from trainers.runs.loading import OpenRun
from trainers.tasks.other import IN_SCOPE


class _Member(NamedTuple):
    """A model whose raw scores, times its weight, are a part of the run's."""

    model: Model
    layout: Matrix  # A row of the features that it reads.
    weight: float


class Graph(nn.Module):
    def __init__(self, opened: OpenRun) -> None:
        super().__init__()
        pipeline, self._task = opened.pipeline, opened.pipeline.task.in_scope()
        self._names, self._scope = pipeline.names, pipeline.scope
        _check_inputs(pipeline)
        sample = _sample(pipeline, opened.run.paired)
        members = list(_members(pipeline.model, pipeline.prepared(sample)))
        frozen = [each for each in members if not isinstance(each.model, Siamese | ZeroShot)]
        _check_twins(frozen, opened.run.trainer)
        self.members = [member.model for member in members]
        self._frozen = [(models.TWINS[type(x.model)](x.model, x.layout), x) for x in frozen]
        self._spaces = pipeline.vector_spaces
        if features := pipeline.features:
            self._features = Features(features.arrays, features.transform(sample))

        self._passes = _passes(self._spaces)
        encoders = [_encoder(opened, spaces) for spaces in self._passes]
        tuned = [FineTuned(x, weight) for x, _, weight in members if isinstance(x, Siamese)]
        tokenizers = [each.tokenizer for each in encoders] + [each.tokenizer for each in tuned]
        self.tokenizer = tokens.shared_tokenizer(tokenizers)
        self.encoders, self.fine_tuned = nn.ModuleList(encoders), nn.ModuleList(tuned)
        self._windows = [tokens.Window(each, self.tokenizer) for each in tokenizers]

        sides = ("_a", "_b") if opened.run.paired else ("",)
        self.input_names = [x + side for side in sides for x in ("input_ids", "attention_mask")]
        self.output_names = ["probabilities" if self._task.classes else "score"]
        self.output_names += [IN_SCOPE] * bool(self._scope)
        self.encoder_name = opened.run.encoder
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        ids, mask = tokens.interleaved(inputs[::2]), tokens.interleaved(inputs[1::2])
        parts = zip([*self.encoders, *self.fine_tuned], self._windows, strict=True)
        results = [part(*window(ids, mask)) for part, window in parts]
        tables = dict(zip(chain(*self._passes), chain(*results[: len(self._passes)]), strict=True))
        sides = len(inputs) // 2
        spaces = [tables[x].reshape(-1, sides, x.spec.dim).unbind(1) for x in self._spaces]
        raws = results[len(self._passes) :] + [
            twin(self._features.matrix(member.layout, spaces)) * member.weight
            for twin, member in self._frozen
        ]
        raw = sum(raws[1:], raws[0]) if raws else torch.zeros(())  # A zero-shot run has no model.
        raw = steps.with_names(self._names, raw, spaces) if self._names else raw
        outputs = models.outputs(self._task, raw)
        if self._scope is None:
            return (outputs,)
        in_scope = steps.in_scope(self._scope, spaces)
        return torch.cat([outputs * in_scope[:, None], 1 - in_scope[:, None]], dim=1), in_scope


def _passes(spaces: list[Space]) -> list[list[Space]]:
    """The spaces that share a forward pass."""
    found = defaultdict(list)
    for space in spaces:
        found[space.spec.model, space.spec.prompt, space.spec.max_tokens].append(space)
    return list(found.values())


def _encoder(opened: OpenRun, spaces: list[Space]) -> Portable:
    model = opened.cache.model_of(spaces[0])  # That of a bundle lies inside it.
    return Portable(spaces[0].origin, [each.spec for each in spaces], model.name, model.revision)


def _sample(pipeline: Pipeline, paired: bool) -> Dataset:
    """Any row shows how the features are laid out."""
    tables = {x.id: np.ones((1, x.spec.dim), np.float32) for x in pipeline.vector_spaces}
    return Dataset.of(Pairs.of([("a",) * (1 + paired)]), pipeline.task, lambda _: tables)


def _members(model: Model, data: Dataset) -> Iterator[_Member]:
    if not isinstance(model, Auto):
        yield _Member(model, data.features, 1.0)
        return
    if FINE_TUNED in model.arrays:
        raise NotPortable("its models read the scores of fine-tuned ones")
    for member in model.frozen + model.fine_tuned:
        for each in member.models:
            yield _Member(each, member.view(data).features, member.weight / len(member.models))


def _check_inputs(pipeline: Pipeline) -> None:
    task = pipeline.task
    if task.fields:
        raise NotPortable(f"it reads the fields {listed([each.name for each in task.fields])}")
    if len(task.groups) > 1 and pipeline.features:
        raise NotPortable(f"it reads each row's group ({listed(task.groups)})")


def _check_twins(members: list[_Member], trainer: str) -> None:
    names = {name: None for x in members if x.layout for name in x.layout.names}
    if of_texts := [name for name in names if name not in OF_VECTORS]:
        raise NotPortable(f"its features {listed(of_texts)} come from the texts' own words")
    if any(type(member.model) not in models.TWINS for member in members):
        what = "it stacks boosted trees or TF-IDF" if trainer == "auto" else f"it is {trainer!r}"
        raise NotPortable(f"{what}, for which there is no exact graph")
