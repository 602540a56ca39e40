"""`auto`: the weighted sum of several models' raw scores, and the candidates for that sum."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from embedcache import UsageError
from trainers.data.pairs import Pairs, all_spans, number_groups
from trainers.dataset import Dataset
from trainers.features.bags import OPENING
from trainers.features.extraction import Arrays, prefixed, unprefixed
from trainers.matrix import Matrix
from trainers.models import base
from trainers.models.base import Model
from trainers.models.boosting import Boosting
from trainers.models.kernel import EXACT_ROWS
from trainers.models.settings import make_settings, model_class
from trainers.models.tfidf import Words

# For scores of pairs, an exact kernel alone sees these. It learns from rows on the same subject.
_OF_SUBJECTS = ("vector", "characters", "sides")
_OVER_SUBJECTS = {"wide_gamma": 0.3, "penalty": 0.3, "exact_rows": EXACT_ROWS, "landmarks": 3000}
_OF_SENTENCES = ("ngrams", "spelling", "alignment")
_MAX_BOOSTED_CLASSES = 10  # A tree is grown for each class in each round.
_MAX_SPACES_ALONE = 8
_ROWS_FOR_RBF = 200
_CHI2_POWER = 1.5
_WITH_CHI2 = {"wide_gamma": 2.0, "chi2_power": _CHI2_POWER, "penalty": 0.15, "bag_weight": 0.1}
_CHI2_ROWS = 3000  # Its folds share no kernel matrix, so with more it would crowd out others.
FEW_ROWS = 64  # Of each class, on average.
_FINE_TUNING = {"freeze": -4, "epochs": 1, "learning_rate": 3e-4, "dropout": 0, "loss": "pearson"}
_FOR_SENTENCES, _FOR_SPANS = {"alignment": 0.5}, {"max_tokens": 64, "loss": "rank"}
FINE_TUNED = "fine_tuned"  # The feature that holds the fine-tuned members' scores.


@dataclass(frozen=True)
class AutoSettings(base.FeatureSettings):
    features: tuple[str, ...] = (
        *(*base.FeatureSettings.features, "projected"),
        *(*_OF_SENTENCES, *_OF_SUBJECTS),
    )
    folds: int = 5  # The folds in which the candidates are scored and stacked.
    # Seconds for fitting, fine-tuning and validation. The first candidate is always finished.
    budget: float = 300.0
    # `auto` fine-tunes what a budget above 300 allows, and `none` nothing. Or list models, each
    # with any `siamese` settings; those are outside the budget.
    fine_tune: tuple[str, ...] = ("auto",)
    # The folds to fine-tune in. 1, the default for listed models, holds out one of `folds`.
    fine_tune_folds: int | None = None

    def __post_init__(self) -> None:
        if len(self.fine_tune) > max(1, len(self.listed)):
            raise UsageError("fine_tune takes auto, none or a list of models; give one of those.")

    @property
    def listed(self) -> list[str]:
        """The entries of `fine_tune` that name a model."""
        return [each for each in self.fine_tune if each.lower() not in ("auto", "none")]


class Candidate(NamedTuple):
    """A cheap model, with some settings, on some of the features."""

    trainer: str
    changes: dict[str, Any]
    without: tuple[str, ...] = ()  # The features that it does not see.
    space: int | None = None  # The one space whose per-dimension features it sees.

    @property
    def entry(self) -> str:
        """As the setting `fine_tune` lists it."""
        rest = (f"{name}={value}" for name, value in self.changes.items() if name != "model")
        return " ".join([self.changes["model"], *rest])

    def described(self, features: Matrix) -> dict[str, Any]:
        found = dict(self.changes)
        if self.without not in ((), _OF_SUBJECTS):
            found["features"] = ",".join(n for n in features.names if n not in self.without)
        return found if self.space is None else found | {"space": self.space + 1}


@dataclass
class Member:
    """It gives the mean of its models. Only 0.1.0's fine-tuned ones have several."""

    candidate: Candidate
    models: list[Model] = field(default_factory=list)
    weight: float = 1.0
    by_group: list[float] | None = None  # Its weight in each group, and last in any other.

    def weights(self, data: Dataset) -> np.ndarray | float:
        if self.by_group is None:
            return self.weight
        return np.array(self.by_group)[number_groups(data.pairs, data.task.groups)]

    def scores(self, data: Dataset) -> np.ndarray:
        return np.mean([model.decision_function(self.view(data)) for model in self.models], 0)

    def view(self, data: Dataset) -> Dataset:
        return data.without(self.candidate.without, self.candidate.space)


class Auto(Model):
    """`selection.stack` chooses and weighs its members."""

    defaults = AutoSettings()
    other_defaults = base.feature_defaults(
        (*base.PAIR_SUMMARIES, "diff", "product", "words"), ("vector", "words", "characters")
    )
    many_spaces = reads_sparse = uses_names = True
    cuts_targets = ("median",)
    frozen: list[Member]
    fine_tuned: list[Member]

    @classmethod
    def defaults_for(cls, pairs: Pairs) -> Any:
        defaults = super().defaults_for(pairs)
        if defaults != cls.defaults:
            texts = [[*row.texts, *row.fields.values()] for row in pairs.rows]
            long = np.mean([max(len(str(x)) for x in each) > OPENING for each in texts]) > 0.25
            more = ["opening"] * bool(long and not pairs.paired)
            more += ["topic"] * bool(pairs.rows[0].fields)  # The trees see only summaries.
            return replace(defaults, features=(*defaults.features, *more))
        unfit = {*_OF_SENTENCES, *_OF_SUBJECTS} if all_spans(pairs) else set()
        unfit |= {*_OF_SUBJECTS} if len(pairs) > EXACT_ROWS else set()
        kept = tuple(name for name in defaults.features if name not in unfit)
        return replace(defaults, features=kept)

    @classmethod
    def search_for(cls, settings: Any, pairs: Pairs) -> base.Grid:
        return base.further_features(settings, pairs)

    @classmethod
    def fine_tunes(cls, settings: Any) -> list[str]:
        return [make_settings("siamese", None, _changes(x)).model for x in settings.listed]

    def candidates(self, train: Dataset) -> list[Candidate]:
        """As they are tried, for as long as the budget lasts."""
        if base.case_of(train.pairs) == base.SCORED_PAIRS:
            return list(_for_scored_pairs(train.features))
        if has_few_labels(train.pairs):
            return list(_for_few_labels(train.features))
        found = list(_for_other_cases(train.features, len(self.task.classes)))
        if _are_classed_texts(train.pairs) and train.features.sparse and len(train) <= _CHI2_ROWS:
            found.append(Candidate("kernel", _WITH_CHI2))
        return found

    def to_fine_tune(self) -> list[Candidate]:
        return [Candidate("siamese", _changes(each)) for each in self.settings.listed]

    def model_for(self, candidate: Candidate, pairs: Pairs) -> Model:
        usual: dict[str, Any] = {"directed": False}  # The stack's features have any direction.
        if candidate.trainer == "siamese":
            usual = _FINE_TUNING | (_FOR_SPANS if all_spans(pairs) else _FOR_SENTENCES)
            usual |= {"directed": True} if self.settings.directed else {}
            settings = make_settings("siamese", None, usual | candidate.changes, pairs)
        else:
            defaults = _class_of(candidate.trainer).defaults_for(pairs)
            settings = replace(defaults, **usual | candidate.changes)
        return _class_of(candidate.trainer)(settings, self.task, self.resources)

    def with_scores(self, data: Dataset, raws: Sequence[np.ndarray]) -> Dataset:
        """With the fine-tuned members' scores among the features, if the others read them."""
        if FINE_TUNED not in self.arrays:
            return data
        centre, spread = self.arrays[FINE_TUNED]
        x = ((np.column_stack(raws) - centre) / spread).astype(np.float32)
        more = Matrix(x, (FINE_TUNED,) * len(raws), data.features.groups)
        return data.with_features(data.features.beside(more, ""))

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        """The fine-tuned members were fitted in their folds."""
        for member in self.frozen:
            member.models[0].fit(member.view(train))

    def decision_function(self, data: Dataset) -> np.ndarray:
        tuned = [member.scores(data) for member in self.fine_tuned]
        data = self.with_scores(data, tuned)
        raws = [member.scores(data) for member in self.frozen] + tuned
        members = self.frozen + self.fine_tuned
        return np.sum([x.weights(data) * raw for x, raw in zip(members, raws, strict=True)], 0)

    def state(self, folder: Path) -> tuple[Arrays, dict[str, Any]]:
        arrays, members, fine_tuned = dict(self.arrays), [], []
        for number, member in enumerate(self.frozen):
            own, facts = member.models[0].state(folder)
            arrays |= prefixed(f"member{number}", own)
            trainer, _, without, space = member.candidate
            about = {"trainer": trainer, "without": without, "space": space, "facts": facts}
            members.append(about | _about(member))
        for number, member in enumerate(self.fine_tuned):
            for fold, model in enumerate(member.models):
                (place := _place(folder, number, fold)).mkdir()
                base.write_state(place, *model.state(place))
            fine_tuned.append({"number": number, "folds": len(member.models)} | _about(member))
        return arrays, {"members": members, "fine_tuned": fine_tuned}

    def restore(self, folder: Path, arrays: Arrays, facts: dict[str, Any]) -> None:
        def model(trainer: str, settings: Mapping[str, Any], *state: Any) -> Model:
            kind = _class_of(trainer)
            restored = kind(replace(kind.defaults, **settings), self.task, self.resources)
            restored.restore(*state)
            return restored

        self.frozen, self.fine_tuned = [], []
        self.arrays = {name: x for name, x in arrays.items() if name == FINE_TUNED}
        for number, about in enumerate(facts["members"]):
            state = folder, unprefixed(f"member{number}", arrays), about["facts"]
            candidate = Candidate(
                about["trainer"], {}, about.get("without", ()), about.get("space")
            )
            models = [model(candidate.trainer, about["settings"], *state)]
            self.frozen.append(Member(candidate, models, about["weight"], about.get("by_group")))
        for about in facts.get("fine_tuned", ()):
            places = [_place(folder, about["number"], fold) for fold in range(about["folds"])]
            models = [model("siamese", about["settings"], x, *base.read_state(x)) for x in places]
            weights = about["weight"], about.get("by_group")
            self.fine_tuned.append(Member(Candidate("siamese", {}), models, *weights))


def _class_of(trainer: str) -> type[Model]:
    own: dict[str, type[Model]] = {"boosting": Boosting, "tf-idf": Words}
    return own.get(trainer) or model_class(trainer)


def _about(member: Member) -> dict[str, Any]:
    weights = {"weight": member.weight, "by_group": member.by_group}
    return weights | {"settings": asdict(member.models[0].settings)}


def _place(folder: Path, number: int, fold: int) -> Path:
    return folder / f"fine-tuned-{number + 1}-{fold + 1}"


def _changes(member: str) -> dict[str, Any]:
    """From `MODEL key=value ...`, as the setting `fine_tune` lists them."""
    model, *rest = re.split(r"\s+(?=[\w-]+=)", member)
    return dict(each.split("=", 1) for each in rest) | {"model": model}


def _for_scored_pairs(features: Matrix) -> Iterator[Candidate]:
    unseen = _OF_SUBJECTS if features.narrow and {*_OF_SUBJECTS} & {*features.names} else ()
    yield Candidate("linear", {}, unseen)
    if unseen:
        yield Candidate("kernel", _OVER_SUBJECTS)
    yield Candidate("ordinal", {}, unseen)
    yield Candidate("kernel", {}, unseen)
    yield Candidate("boosting", {}, unseen)
    yield Candidate("kernel", {"penalty": 30.0}, unseen)
    yield Candidate("ordinal", {"groups": "joint", "penalty": 0.003}, unseen)
    yield Candidate("linear", {"penalty": 300.0}, unseen)


def _are_classed_texts(pairs: Pairs) -> bool:
    return pairs.task == "class" and not (pairs.paired or pairs.rows[0].fields)


def has_few_labels(pairs: Pairs) -> bool:
    """Whether these are plain texts with a class each, and a typical class has few of them."""
    return _are_classed_texts(pairs) and len(pairs) <= FEW_ROWS * len({*pairs.labels})


def _for_few_labels(features: Matrix) -> Iterator[Candidate]:
    """Nothing is left open, since so few rows would choose by chance.

    A few dozen rows are fitted best by a kernel so wide that it is nearly linear, and some hundreds
    by a narrow one. At either end its values vary less, so the words' weight falls to match.
    """
    gamma = round(float(np.clip(len(features.x) / _ROWS_FOR_RBF, 0.2, 2)), 1)
    for penalty, words in ((0.05, 0.04), (0.15, 0.2)):
        scaled = {"penalty": penalty * min(gamma, 1), "bag_weight": words * min(gamma, 1 / gamma)}
        fixed = {"wide_gamma": gamma, "chi2_power": _CHI2_POWER}
        yield Candidate("kernel", fixed | {k: round(x, 3) for k, x in scaled.items()})


def _for_other_cases(features: Matrix, classes: int) -> Iterator[Candidate]:
    wide, bags = tuple({name: 0 for name, *_ in features.wide}), tuple(features.sparse)
    # Beside the vectors, their summary would count twice.
    topic = tuple(name for name in features.names if wide and name.startswith("topic"))
    if features.x.shape[1]:
        yield Candidate("linear", {}, bags + topic)
    if "words" in bags and not features.paired and len(features.x) > EXACT_ROWS:
        yield Candidate("tf-idf", {})  # Landmarks miss the rare words.
    yield Candidate("kernel", {}, topic)
    summarised = {*features.summaries} - {*topic}
    if summarised and wide:
        yield Candidate("kernel", {}, wide)
        yield Candidate("linear", {}, wide + bags)
    elif wide and bags:
        yield Candidate("kernel", {"wide_gamma": 3.0}, bags + topic)
        yield Candidate("kernel", {"bag_weight": 0.5}, wide + topic)
    if summarised and classes <= _MAX_BOOSTED_CLASSES:
        yield Candidate("boosting", {}, wide + bags)
    spaces = sorted({space for _, space, _ in features.wide})
    for space in spaces[::-1][:_MAX_SPACES_ALONE] if len(spaces) > 1 else ():
        yield Candidate("kernel", {}, topic, space)
