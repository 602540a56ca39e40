"""What a label is. A task is a file here, and a line of this table."""

from __future__ import annotations

from trainers.data.pairs import Pairs
from trainers.tasks.base import Task
from trainers.tasks.classes import Classes, MultiLabel
from trainers.tasks.scores import Scores

TASKS: dict[str, type[Task]] = {kind.name: kind for kind in (Scores, Classes, MultiLabel)}


def task_of(pairs: Pairs) -> Task:
    """The task that these training rows set."""
    return TASKS[pairs.task].of(pairs)
