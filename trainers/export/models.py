"""The torch twins of the models' `decision_function`, and of the tasks' output step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainers.export.features import constant
from trainers.features.extraction import unprefixed
from trainers.matrix import Matrix
from trainers.models import ordinal
from trainers.models.base import Model
from trainers.models.cosine import Cosine
from trainers.models.kernel import Kernel
from trainers.models.linear import Linear
from trainers.models.neural import loop
from trainers.models.neural.mlp import MLP
from trainers.solvers.links import BEND
from trainers.tasks import Classes, Scores, Task

Twin = Callable[[Tensor], Tensor]  # From a matrix's `x` to raw scores.


def _affine(x: Tensor, coefficients: np.ndarray, intercept: np.ndarray) -> Tensor:
    """It takes a matrix with no columns too, which a graph cannot multiply."""
    if not len(coefficients):
        return constant(intercept)
    return x @ constant(coefficients) + constant(intercept)


def line(values: Tensor, fitted: np.ndarray) -> Tensor:
    """As `ridge.apply_line`."""
    return _affine(values[:, None], fitted[:1], fitted[1])


def _cosine(model: Cosine, layout: Matrix) -> Twin:
    return lambda x: line(x.mean(dim=1), model.arrays["line"])


def _linear(model: Linear, layout: Matrix) -> Twin:
    return lambda x: _affine(x, model.arrays["coefficients"], model.arrays["intercept"])


def _mlp(model: MLP, layout: Matrix) -> Twin:
    arrays = model.arrays
    with loop.seeded(0):
        net = loop.from_arrays(model.network(layout.x.shape[1]), unprefixed("net", arrays))
    net.requires_grad_(False)

    def twin(x: Tensor) -> Tensor:
        linear = _affine(x[:, : layout.narrow], arrays["line"], arrays["intercept"])
        return linear + net(x) * arrays["scale"].item()

    return twin


def _kernel(model: Kernel, layout: Matrix) -> Twin:
    """In the original's precision, since large dual coefficients can cancel each other."""
    arrays, task = model.arrays, model.task
    dtype = np.result_type(*(term.dtype for term, _ in model.terms(layout)), np.float32)
    exact = partial(constant, dtype=dtype)
    heights = exact(arrays["heights"])

    def twin(x: Tensor) -> Tensor:
        features: Any = replace(layout, x=x.to(heights.dtype))  # type: ignore[arg-type]
        distances = heights.new_zeros(x.shape[0], len(heights))
        for term, rows in model.terms(features):
            squares = (rows * rows).sum(dim=1, keepdim=True) + exact(term.squares)
            distances = distances + term.weight * (squares - 2 * (rows @ exact(term.dense.T)))
        fitted = (-distances).exp() @ heights + exact(arrays["intercept"])
        if len(arrays.get("line", ())):
            fitted = fitted + model.summaries(features) @ exact(arrays["line"])
        fitted = fitted.float()
        return _from_least_squares(task, fitted) if isinstance(task, Classes) else fitted

    return twin


def _from_least_squares(task: Classes, shares: Tensor) -> Tensor:
    present, absent = (((x * x + BEND**2).sqrt() + x).log() for x in (shares, 1 - shares))
    return present if task.exclusive else present - absent


def _ordinal(model: ordinal.Ordinal, layout: Matrix) -> Twin:
    arrays, steps = model.arrays, model.arrays["steps"]
    disagreement = model.facts["target"] == "disagreement"
    topics = ordinal.is_topic(layout) & disagreement

    def twin(x: Tensor) -> Tensor:
        own = x.index_select(1, constant(np.flatnonzero(~topics), np.int64))
        trend = _affine(own, arrays["line"], arrays["intercept"])[:, None]
        sigmoids = (trend - constant(ordinal.KNOTS)).tanh()
        basis = torch.cat([torch.full_like(trend, 5.0), 3 * trend, 3 * sigmoids, own], dim=1)
        shares = (basis @ constant(arrays["logits"][0])).softmax(dim=1)
        mean = shares @ constant(steps)
        if not disagreement:
            return mean
        expected = (shares @ constant(np.abs(steps[:, None] - steps)) * shares).sum(dim=1)
        middle = (mean - steps[0].item()) * (steps[-1].item() - mean) / float(np.ptp(steps) or 1)
        columns = [expected, middle, *(x[:, at] for at in np.flatnonzero(topics).tolist())]
        return _affine(torch.stack(columns, dim=1), arrays["division"][:-1], arrays["division"][-1])

    return twin


TWINS: dict[type[Model], Callable[[Any, Matrix], Twin]] = {
    Cosine: _cosine,
    Linear: _linear,
    MLP: _mlp,
    Kernel: _kernel,
    ordinal.Ordinal: _ordinal,
}


def outputs(task: Task, raw: Tensor) -> Tensor:
    """As `Task.outputs`, but a score is not yet cut into levels."""
    if isinstance(task, Scores):
        low, high, margin = task.scale.low, task.scale.high, task.scale.margin
        inner = raw.clamp(low + margin, high - margin)
        excess = raw - inner
        return inner + excess * margin / (margin + excess.abs()).clamp(min=1e-30)
    assert isinstance(task, Classes)
    fitted = task.output
    logits = raw * constant(fitted.get("slope", 1.0)) + constant(fitted.get("bias", 0.0))
    if "mixing" in fitted:
        centred = logits - logits.mean(dim=1, keepdim=True)
        logits = _affine(centred, fitted["mixing"][:-1], fitted["mixing"][-1])
    return logits.softmax(dim=1) if task.exclusive else logits.sigmoid()
