"""The interface of every model. A model knows no folds, calibration, deadline or dev score."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from safetensors.numpy import load_file, save_file

from embedcache import WordVectors
from trainers.data.pairs import Pairs
from trainers.dataset import Dataset
from trainers.features.extraction import OF_TEXTS, Arrays
from trainers.tasks import Task
from trainers.tasks.base import ClassSettings

Needs = Literal["vectors", "words", "text"]
Grid = dict[str, list[Any]]
WEIGHTS_FILE, FACTS_FILE = "weights.safetensors", "facts.json"
PAIR_SUMMARIES = ("cosine", "standard", "overlap", "ngrams", "codes", "length")
# The cases for which a model may have defaults of their own.
SCORED_PAIRS, CLASSED_PAIRS = "scores of pairs", "classes of pairs"
SCORED_TEXTS, CLASSED_TEXTS = "scores of texts", "classes of texts"


@dataclass(frozen=True)
class FeatureSettings(ClassSettings):
    # The model's inputs; `--features` sets it too.
    features: tuple[str, ...] = ("cosine", "standard", "learned", "topic", "overlap", "length")
    directed: bool | None = False  # Whether a pair's order matters; `auto` cross-validates both.


@dataclass(frozen=True, eq=False)
class Resources:
    """What a model is given besides its settings, its task and its rows."""

    seed: int = 0
    device: str = "auto"
    words: WordVectors | None = None
    checkpoints: Path | None = None  # A folder.
    auxiliary: tuple[Pairs, ...] = ()  # Data sets on other scales, which are only trained on.
    names: Mapping[str, np.ndarray] = field(default_factory=dict)  # The classes', in each space.
    frozen: dict[Any, Any] = field(default_factory=dict)  # Where fits share frozen layers' states.
    pretrained: dict[Any, Any] = field(default_factory=dict)  # And what the auxiliary sets taught.


class Model(ABC):
    """All that it learns goes into `arrays` and `facts`, which are stored without a pickle."""

    defaults: ClassVar[Any] = ClassSettings()  # For scores of pairs.
    other_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # What differs in each case.
    search: ClassVar[Grid] = {}  # What `tune` tries.
    other_searches: ClassVar[Mapping[str, Grid]] = {}
    penalties: ClassVar[tuple[float, ...]] = ()  # What `penalty=auto` searches, from the middle.
    reads_sparse: ClassVar[bool] = False
    reads_fields: ClassVar[bool] = True  # If it has features at all.
    many_spaces: ClassVar[bool] = False  # Whether it takes all spaces where none is picked.
    uses_names: ClassVar[bool] = False  # Whether it takes the classes' names unasked.
    cuts_targets: ClassVar[tuple[str | None, ...]] = ()  # The targets that it gives as levels.

    def __init__(self, settings: Any, task: Task, resources: Resources) -> None:
        self.settings, self.task, self.resources = settings, task, resources
        self.arrays: Arrays = {}
        self.facts: dict[str, Any] = {}
        self.curves: dict[str, list[float]] = {}

    @classmethod
    def defaults_for(cls, pairs: Pairs) -> Any:
        return replace(cls.defaults, **cls.other_defaults.get(case_of(pairs), {}))

    @classmethod
    def search_for(cls, settings: Any, pairs: Pairs) -> Grid:
        return cls.other_searches.get(case_of(pairs), cls.search)

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        """Of the vectors, the word vectors and the texts alone."""
        return "vectors" if {*getattr(settings, "features", ())} - {*OF_TEXTS} else "text"

    @classmethod
    def fine_tunes(cls, settings: Any) -> list[str]:
        """The encoders that it would fine-tune. Such a model is too slow to fit in folds."""
        return []

    @property
    def watches(self) -> bool:
        """Whether `fit` needs validation rows, to choose its epoch or its rate."""
        return False

    def refit_settings(self) -> Any:
        """Those that repeat its fit without validation rows; None if none do."""
        return self.settings

    @abstractmethod
    def fit(self, train: Dataset, valid: Dataset | None = None) -> None: ...

    @abstractmethod
    def decision_function(self, data: Dataset) -> np.ndarray:
        """Raw scores: in the labels' units but not bound to their range, or uncalibrated logits."""

    def state(self, folder: Path) -> tuple[Arrays, dict[str, Any]]:
        """Its arrays and facts. What does not fit in those, it writes into the folder."""
        return self.arrays, self.facts

    def restore(self, folder: Path, arrays: Arrays, facts: dict[str, Any]) -> None:
        self.arrays, self.facts = arrays, facts


def case_of(pairs: Pairs) -> str:
    labels = "scores" if pairs.task == "score" else "classes"
    return f"{labels} of {'pairs' if pairs.paired else 'texts'}"


def feature_defaults(
    for_classed_pairs: tuple[str, ...] = (*PAIR_SUMMARIES, "learned", "topic"),
    for_texts: tuple[str, ...] = ("topic", "length"),
    **more: Any,
) -> dict[str, dict[str, Any]]:
    """`other_defaults` with these features, and `more` in each case."""
    pairs, texts = {"features": for_classed_pairs, "directed": None}, {"features": for_texts}
    return {CLASSED_PAIRS: pairs | more, SCORED_TEXTS: texts | more, CLASSED_TEXTS: texts | more}


def further_features(settings: Any, pairs: Pairs) -> Grid:
    """The features that are set, and those with some more."""
    more = (
        [("ngrams",), ("diff", "product"), ("learned", "topic")] if pairs.paired else [("length",)]
    )
    sets = [tuple(dict.fromkeys([*settings.features, *each])) for each in [(), *more]]
    return {"features": list(dict.fromkeys(sets))} if Model.needs(settings) == "vectors" else {}


def write_state(folder: Path, arrays: Arrays, facts: dict[str, Any]) -> None:
    save_file({name: np.ascontiguousarray(x) for name, x in arrays.items()}, folder / WEIGHTS_FILE)
    (folder / FACTS_FILE).write_text(json.dumps(facts))


def read_state(folder: Path) -> tuple[Arrays, dict[str, Any]]:
    return load_file(folder / WEIGHTS_FILE), json.loads((folder / FACTS_FILE).read_bytes())
