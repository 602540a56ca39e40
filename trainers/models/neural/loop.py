"""The one training loop of the torch models."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from embedcache import UsageError
from trainers import pacing
from trainers.models.base import Model
from trainers.models.neural import checkpoints
from trainers.tasks.base import Settings

log = logging.getLogger(__name__)

Draw = Callable[[np.random.Generator], list[np.ndarray]]

_CHECKPOINT_SECONDS = 120
_ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


@dataclass(frozen=True)
class Schedule(Settings):
    epochs: int = 10  # Passes over the training pairs.
    batch_size: int = 64  # Pairs in each step.
    learning_rate: float = 1e-3  # The peak learning rate.
    weight_decay: float = 0.01  # AdamW's weight decay; at 0 the optimiser is Adam.
    clip: float = 1.0  # The gradient's largest norm; 0 for no limit.
    # The rate's schedule: warm-up and linear decay, halving when validation stalls, or constant.
    decay: Literal["linear", "plateau", "none"] = "linear"
    patience: int = 3  # With `plateau`, the epochs without a better loss before the rate is halved.
    keep_best: bool = False  # Whether to keep the epoch with the lowest validation loss.
    # The share of the rows that serves `keep_best` and `plateau`, and calibrates `siamese`.
    validation: float = 0.1


class Network(Model):
    @property
    def watches(self) -> bool:
        return bool(self.settings.keep_best or self.settings.decay == "plateau")

    def refit_settings(self) -> Any:
        if self.settings.decay == "plateau":  # Its rate follows the validation rows throughout.
            return None
        if self.settings.keep_best and (losses := self.curves.get("dev")):
            return replace(self.settings, epochs=int(np.argmin(losses)) + 1)
        return self.settings


@dataclass
class Progress:
    """Where a run stands, which is all that a checkpoint needs besides the tensors."""

    step: int = 0
    rate: float = 1.0
    stale_epochs: int = 0
    loss_sum: float = 0.0
    curves: dict[str, list[float]] = field(default_factory=lambda: {"train": [], "dev": []})


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed the CPU and `device` for a block, and restore the caller's random state after it."""
    target = torch.device(device)
    with torch.random.fork_rng([] if device == "cpu" else [target], device_type=target.type):
        _seed(seed, target)
        yield


def _seed(seed: int, device: torch.device) -> None:
    """Not `torch.manual_seed`, which seeds every GPU as well."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


def run(
    net: nn.Module,
    count: int,
    loss_of: Callable[[np.ndarray], Tensor],
    validate: Callable[[], float] | None,
    settings: Schedule,
    seed: int,
    checkpoint: Path | None = None,
    draw: Draw | None = None,
) -> dict[str, list[float]]:
    """Train on batches of the positions below `count`, and return the loss curves.

    `draw` gives an epoch's positions in sets that stay together. `count` then only sets the steps.
    With a `checkpoint`, training resumes from it, and it is saved now and then and on Ctrl-C.
    """
    weights: dict[str, Tensor] = {name: w for name, w in net.named_parameters() if w.requires_grad}
    optimiser, device = _AdamW(weights, settings), next(net.parameters()).device
    kept = {f"best.{name}": t.data for name, t in [*weights.items(), *net.named_buffers()]}
    kept = kept if settings.keep_best and validate else {}
    # Even batches, so that batch norm never meets a last one with a single row.
    steps = max(1, min(math.ceil(count / settings.batch_size), count // 2))
    total, now, best = steps * settings.epochs, Progress(), _snapshot(kept)
    live = {name: weight.data for name, weight in weights.items()} | optimiser.state
    if checkpoint and (stored := checkpoints.restore(checkpoint, live | best)):
        now = Progress(**stored)
        log.info("Resuming at step %d of %d.", now.step, total)
    saved, batches = time.monotonic(), list[np.ndarray]()
    try:
        for step in pacing.steps(range(now.step, total), "Training"):
            epoch, done = divmod(step, steps)
            if not (done and batches):
                batches = _batches(count, steps, np.random.default_rng([seed, epoch]), draw)
                net.train()
            if checkpoint:  # So that dropout goes on as if there had been no break.
                _seed(seed * 1_000_003 + step, device)
            now.loss_sum += optimiser.step(loss_of(batches[done]), _rate(settings, now, total))
            now.step += 1
            net.zero_grad()
            if now.step % steps == 0:
                net.eval()
                best = _snapshot(kept) if _end_epoch(now, steps, validate, settings) else best
            # The last state too, if training was long: other fits may follow, and be stopped.
            due = time.monotonic() - saved > _CHECKPOINT_SECONDS
            if checkpoint and (due or (now.step == total and checkpoint.exists())):
                checkpoints.store(checkpoint, live | best, vars(now))
                saved = time.monotonic()
    except KeyboardInterrupt:
        if checkpoint and now.step:
            checkpoints.store(checkpoint, live | best, vars(now))
        raise
    net.eval()
    for name, tensor in kept.items():
        tensor.copy_(best[name])
    return {name: curve for name, curve in now.curves.items() if curve}


def _batches(
    count: int, steps: int, random: np.random.Generator, draw: Draw | None
) -> list[np.ndarray]:
    if draw is None:
        return np.array_split(random.permutation(count), steps)
    sets = draw(random)
    shares = np.array_split(np.arange(max(steps, len(sets))) % len(sets), steps)
    return [np.concatenate([sets[at] for at in share]) for share in shares]


def _rate(settings: Schedule, now: Progress, total: int) -> float:
    if settings.decay == "linear":  # Up for the first tenth, then down to zero.
        rising, falling = 10 * (now.step + 1) / total, (total - now.step) / (0.9 * total)
        return settings.learning_rate * min(rising, falling, 1)
    return settings.learning_rate * now.rate


def _end_epoch(
    now: Progress, steps: int, validate: Callable[[], float] | None, settings: Schedule
) -> bool:
    """Record the epoch, and say whether it is the best so far."""
    if not math.isfinite(now.loss_sum):
        raise UsageError("training diverged; lower the rate with --set learning_rate=...")
    now.curves["train"].append(now.loss_sum / steps)
    now.loss_sum = 0.0
    if validate is None:
        return False
    with torch.no_grad():
        loss = validate()
    better = loss < min(now.curves["dev"], default=math.inf)
    now.curves["dev"].append(loss)
    now.stale_epochs = 0 if better else now.stale_epochs + 1
    if settings.decay == "plateau" and now.stale_epochs == settings.patience:
        now.rate, now.stale_epochs = now.rate / 2, 0
    return better


def _snapshot(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}


class _AdamW:
    """Torch's functional AdamW. Its optimiser class starts CUDA, even for weights on the CPU."""

    def __init__(self, weights: dict[str, Tensor], settings: Schedule) -> None:
        self._weights, self._settings = weights, settings
        self.state: dict[str, Tensor] = {}
        for name, weight in weights.items():
            self.state |= {f"{kind}.{name}": torch.zeros_like(weight) for kind in ("m", "v")}
            self.state[f"step.{name}"] = torch.zeros((), device=weight.device)

    def step(self, loss: Tensor, rate: float) -> float:
        loss.backward()
        grads = {name: w.grad for name, w in self._weights.items() if w.grad is not None}
        weights = [self._weights[name] for name in grads]
        if self._settings.clip:
            nn.utils.clip_grad_norm_(weights, self._settings.clip, foreach=loss.is_cpu or None)
        m, v, steps = ([self.state[f"{k}.{name}"] for name in grads] for k in ("m", "v", "step"))
        options: Any = _ADAM | {"lr": rate, "weight_decay": self._settings.weight_decay}
        with torch.no_grad():
            adamw(weights, list(grads.values()), m, v, [], steps, fused=True, **options)
        return loss.item()


def to_arrays(net: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy() for name, tensor in net.state_dict().items()}


def from_arrays(net: nn.Module, arrays: dict[str, np.ndarray]) -> nn.Module:
    shapes = {name: tensor.shape for name, tensor in net.state_dict().items()}
    net.load_state_dict({name: torch.tensor(arrays[name]).reshape(shapes[name]) for name in shapes})
    return net.eval()
