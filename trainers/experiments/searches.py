"""The settings that `tune` tries: each trainer's default search, or the user's."""

from __future__ import annotations

import math
import random
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from embedcache import UsageError
from trainers.data.pairs import Pairs
from trainers.models.settings import trainer_class

MAX_TRIALS = 10_000
_HOLD_COMMAS = ("features", "layers", "class_weight", "positive", "model")
_RECURRENT = {"learning_rate": [5e-4, 2e-3, 6e-3], "dropout": [0.1, 0.3]}
_SEARCHES: dict[str, dict[str, list[Any]]] = {
    "cosine": {"features": [("cosine",), ("standard",), ("cosine", "standard")]},
    "overlap": {"weighted": [True, False]},
    "linear": {"penalty": [0.008, 0.03, 0.12, 0.5, 2.0, 8.0, 30.0]},
    "kernel": {"penalty": [0.06, 0.2, 0.6, 2.0], "wide_gamma": [0.3, 1.0, 3.0]},
    "forest": {"min_leaf": [1, 5, 20], "feature_share": [0.15, 0.33, 0.6]},
    "xgboost": {"depth": [2, 4, 6], "learning_rate": [0.02, 0.04, 0.1], "subsample": [0.5, 0.7]},
    "mlp": {"learning_rate": [5e-4, 2e-3, 6e-3], "dropout": [0.1, 0.3, 0.5]},
    "lstm": _RECURRENT,
    "bilstm": _RECURRENT,
    "siamese": {"learning_rate": [2e-5, 5e-5, 1e-4], "loss": ["mse", "rank"]},
    "ordinal": {"penalty": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3]},
    "auto": {},
}
_FOR_SCORES = {"mlp": {"learning_rate": [3e-5, 1e-4, 5e-4], "dropout": [0.1, 0.3, 0.5]}}
_FOR_SCORED_PAIRS: dict[str, dict[str, list[Any]]] = {
    "linear": {"penalty": [1.0, 3.0, 10.0, 30.0, 100.0, 300.0]},
    "kernel": {"penalty": [0.6, 2.0, 6.0, 20.0], "gamma": [0.08, 0.25, 0.75]},
}


def default_search(trainer: str, settings: Any, pairs: Pairs) -> dict[str, list[Any]]:
    search = _SEARCHES[trainer]
    if pairs.task == "score":
        search = _FOR_SCORES.get(trainer, search)
        search = _FOR_SCORED_PAIRS.get(trainer, search) if pairs.paired else search
    if trainer == "ordinal" and len(set(pairs.groups.tolist())) > 1:
        search = search | {"groups": ["blend", "joint", "separate"]}
    if trainer in ("linear", "auto") and trainer_class(trainer).needs(settings) == "vectors":
        more = [("ngrams",), ("diff", "product"), ("learned", "topic")]
        sets = [(*settings.features, *x) for x in (more if pairs.paired else [("length",)])]
        sets = [tuple(dict.fromkeys(each)) for each in (settings.features, *sets)]
        search = {"features": list(dict.fromkeys(sets))} | search
    return search


def values_of(name: str, given: Any) -> list[Any]:
    """A setting's values to try. A string may list them, unless one value holds commas."""
    items = [given] if isinstance(given, str | int | float | None) else list(given)
    if name == "class_weight":
        return [None if item == "none" else item for item in items]
    if name in _HOLD_COMMAS:
        return items
    return [x for item in items for x in (item.split(",") if isinstance(item, str) else [item])]


def grid(search: Mapping[str, Sequence[Any]], seed: int) -> list[dict[str, Any]]:
    """Every combination. Those of several settings are shuffled, lest a budget favour a corner."""
    if empty := [name for name, values in search.items() if not values]:
        raise UsageError(f"no value of {empty[0]} is given to try; give some, or leave it out.")
    if (count := math.prod(map(len, search.values()))) > MAX_TRIALS:
        raise UsageError(f"that is {count:,} combinations, and at most {MAX_TRIALS:,} are tried.")
    trials = [dict(zip(search, values, strict=True)) for values in product(*search.values())]
    return random.Random(seed).sample(trials, count) if len(search) > 1 else trials
