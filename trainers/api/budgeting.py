"""What `auto` fine-tunes within its budget."""

from __future__ import annotations

import json
import logging
import math
import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from embedcache import ModelError, Space, UsageError
from embedcache.files import Output
from embedcache.keys import text_of
from trainers.data.checks import check_can_leave_out
from trainers.data.pairs import Pairs, all_spans
from trainers.dataset import Dataset
from trainers.models.auto import AutoSettings, Candidate
from trainers.pipeline import Pipeline
from trainers.selection.stack import Stack
from trainers.tasks.other import WithOther

if TYPE_CHECKING:
    from trainers.models.neural.costs import Cost

log = logging.getLogger(__name__)

Changes = dict[str, Any]  # To `auto`'s settings.

MIN_ROWS = 1000  # Auxiliary ones included. Fewer make only a few dozen steps.
_FROZEN_SHARE = 0.1  # Of the budget, but at least the default one, is kept for the frozen models.
_FOLDS = range(2, 6)
_GOOD_FOLDS = 3  # A further model is added only if all can have so many.
_LARGE = 1024  # The width from which a model needs a lower rate, and is slow as a cross-encoder.
_CROSS = {"cross": True, "alignment": 0, "freeze": -6, "learning_rate": 1e-4}
# A cross-encoder starts from nothing, so with few rows it needs more layers and epochs.
_DEEP_CROSS, _CROSS_ROWS = _CROSS | {"freeze": -10, "epochs": 2, "learning_rate": 7e-5}, 8000
_SECONDS_A_TEXT = 0.05  # For the cheapest form of a large model, on two cores.
_CORE_FLOPS, _TOKEN_CHARS = 1e11, 4  # For a rough time, which needs neither torch nor the model.


def is_open(settings: Any) -> bool:
    """Whether this is `auto`, with the choice of what to fine-tune left to it."""
    return isinstance(settings, AutoSettings) and [*map(str.lower, settings.fine_tune)] == ["auto"]


def may_fine_tune(settings: Any) -> bool:
    """Whether `auto` has that choice, and more than its default budget."""
    return is_open(settings) and bool(settings.budget > AutoSettings.budget)


def has_enough_rows(*sets: Pairs) -> bool:
    return sum(map(len, sets)) >= MIN_ROWS


def is_ample(budget: float, *sets: Pairs) -> bool:
    """Whether the budget should pay for a large model on these sets, before any is timed."""
    texts = {text for pairs in sets for row in pairs.rows for text in row.texts}
    return budget - AutoSettings.budget >= _SECONDS_A_TEXT * len(texts)


def plan(pipeline: Pipeline, train: Dataset, fits: float = 1) -> Pipeline:
    """Divide `auto`'s budget among so many fits, and list the models that it can fine-tune."""
    if not isinstance(pipeline, Stack):
        return pipeline
    stack, settings = pipeline.again(), pipeline.settings
    stack.budget_share = 1 / fits
    if not is_open(settings):
        return stack
    frozen = max(AutoSettings.budget, _FROZEN_SHARE * settings.budget)
    if chosen := _remembered(stack, fits, lambda: _choose(stack, train, frozen, fits)):
        stack.settings = replace(settings, **chosen | {"fine_tune": tuple(chosen["fine_tune"])})
        stack.budget_share *= frozen / settings.budget
    elif stack.resources.auxiliary:
        _leave_out_auxiliary(stack, train.pairs)
    return stack


def _leave_out_auxiliary(stack: Stack, main: Pairs) -> None:
    check_can_leave_out(stack.resources.auxiliary, main)
    rows = sum(map(len, stack.resources.auxiliary))
    log.warning("Nothing is fine-tuned, so the %d rows on other scales are not used.", rows)
    stack.resources = replace(stack.resources, auxiliary=())


def _remembered(stack: Stack, fits: float, choose: Callable[[], Changes]) -> Changes:
    """A run that is resumed keeps its plan, since another timing could divide it otherwise."""
    resources = stack.resources
    if resources.checkpoints is None:
        return choose()
    given = [x.id for x in stack.spaces], [x.digest for x in resources.auxiliary], resources.device
    path = (
        resources.checkpoints / f"plan-{sha256(repr((given, fits)).encode()).hexdigest()[:8]}.json"
    )
    if path.exists():
        return dict(json.loads(path.read_text("utf-8")))
    if chosen := choose():
        with Output(path, disposable=True).writing() as draft:
            draft.write_text(json.dumps(chosen), "utf-8")
    return chosen


def _choose(stack: Stack, train: Dataset, frozen: float, fits: float) -> Changes:
    """`frozen` is the seconds that are kept for the other models."""
    settings, enough = stack.settings, has_enough_rows(train.pairs, *stack.resources.auxiliary)
    spaces = _by_size(stack.spaces) if enough else []
    if spaces and may_fine_tune(settings):
        wanted = _wanted(spaces, train.pairs)
        return _affordable(stack, train, wanted, settings.budget - frozen, fits)
    if spaces:
        _offer(spaces[0].origin.source, frozen + fits * _rough_seconds(spaces[0], train.pairs))
    elif may_fine_tune(settings):
        why = "none of the encoders is a transformer" if enough else f"that takes {MIN_ROWS:,} rows"
        log.info("Nothing is fine-tuned, since %s.", why)
    return {}


def _by_size(spaces: list[Space]) -> list[Space]:
    """One for each transformer, the largest first. Of equals, the one with more spaces leads."""
    tunable = [x for x in spaces if x.origin.kind == "transformer" and x.origin.layers]
    counts = Counter(space.spec.model for space in tunable)

    def rank(space: Space) -> tuple[Any, ...]:
        size = (space.origin.layers or 0) * (space.origin.hidden or 0) ** 2
        return size, counts[space.spec.model], space.origin.name

    return sorted({x.spec.model: x for x in tunable}.values(), key=rank, reverse=True)


def _wanted(spaces: list[Space], pairs: Pairs) -> list[list[Candidate]]:
    """The most useful model first. Each is followed by any cheaper form of itself."""

    def is_large(space: Space) -> bool:
        return (space.origin.hidden or 0) >= _LARGE

    def tuned(space: Space, **changes: Any) -> Candidate:
        usual: dict[str, Any] = {"model": space.origin.source, "auxiliary": "first"}
        usual |= {"memory": 0.25}  # The other models need the room.
        usual |= {"learning_rate": 1.5e-4} if is_large(space) else {}
        usual |= {"precision": "int8"} if space.spec.precision.startswith("int8") else {}
        return Candidate("siamese", usual | changes)

    first, *others = spaces
    if all_spans(pairs):  # The top layers say little of a word's sense.
        own: dict[str, Any] = {"depth": math.ceil(0.75 * (first.origin.layers or 0))}
        own |= {"linked": 4} if pairs.paired and pairs.task == "score" else {}
        return [[tuned(first, **own), *(tuned(first, **own, focus=n) for n in (10, 4))]]
    if not pairs.paired:
        return [[tuned(each)] for each in spaces[:2]]
    smaller = next((each for each in spaces if not is_large(each)), spaces[-1])
    crossed = [tuned(smaller, **x) for x in (_DEEP_CROSS, _CROSS)[len(pairs) > _CROSS_ROWS :]]
    rest = [[tuned(each)] for each in others if each is not smaller][:1]
    # Classes of pairs, such as entailment, turn on details that two separate vectors lose.
    both = [[tuned(first)], crossed]
    return [*(both if pairs.task == "score" else both[::-1]), *rest]


def _affordable(
    stack: Stack, train: Dataset, wanted: list[list[Candidate]], seconds: float, fits: float
) -> Changes:
    """The models that fit in the time, and then the most folds that do."""
    deadline, given = time.monotonic() + seconds, stack.settings.fine_tune_folds
    chosen, costs = list[Candidate](), list["Cost"]()

    def needed(folds: int, *more: Cost) -> float:
        """One fold takes a little less than two."""
        return fits * sum(cost.of(max(folds, 2)) for cost in (*costs, *more))

    def lacking(folds: int, *more: Cost) -> float:
        return time.monotonic() + needed(folds, *more) - deadline

    offered = None
    for forms in wanted:
        folds = given or (_GOOD_FOLDS if chosen else _FOLDS[0])
        for candidate in forms:
            if (cost := _measured(stack, train, candidate)) is None:
                break
            if (short := lacking(folds, cost)) <= 0:
                chosen.append(candidate)
                costs.append(cost)
                break
        else:
            offered = _title(candidate), stack.settings.budget + short
            break
    folds = given or max((n for n in _FOLDS if lacking(n) <= 0), default=_FOLDS[0])
    if chosen:
        log.info(
            "The budget allows fine-tuning %s in %d folds, which takes about %d min.",
            *(" and ".join(map(_title, chosen)), folds, math.ceil(needed(folds) / 60)),
        )
    if offered:
        _offer(*offered)
    return {"fine_tune": [x.entry for x in chosen], "fine_tune_folds": folds} if chosen else {}


def _measured(stack: Stack, train: Dataset, candidate: Candidate) -> Cost | None:
    from trainers.models.neural.costs import measure

    model: Any = stack.model.model_for(candidate, train.pairs)
    if isinstance(stack.task, WithOther):
        train = replace(train.take(stack.task.has_class(train.pairs)), task=model.task)
    try:
        return measure(model, train)
    except (UsageError, ModelError) as error:
        log.info("%s is not fine-tuned: %s", _title(candidate), error)
        return None


def _title(candidate: Candidate) -> str:
    changes = candidate.changes
    return str(changes["model"]) + " as a cross-encoder" * ("cross" in changes)


def _rough_seconds(space: Space, pairs: Pairs) -> float:
    """In two folds on this CPU: once through the frozen layers, and four times through the rest."""
    limit = 64 if space.spec.spans else 128
    texts = [text for row in pairs.rows for text in row.texts]
    counted = set(texts) if space.spec.spans else texts
    tokens = sum(min(limit, 2 + len(text_of(text)) / _TOKEN_CHARS) for text in counted)
    passes = (space.origin.layers or 0) + 4 * 4
    flops = 24 * (space.origin.hidden or 0) ** 2 * passes * tokens
    return 60 + flops / (_CORE_FLOPS * min(os.cpu_count() or 1, 4))


def _offer(title: str, budget: float) -> None:
    minutes = math.ceil(1.25 * budget / 60)  # The next timing will differ a little.
    log.info(
        "With about %d minutes (--set budget=%d), auto would also fine-tune %s on these labels.",
        *(minutes, 60 * minutes, title),
    )
