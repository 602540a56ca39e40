"""`data review` with no labels and no run: the first rows to label."""

from __future__ import annotations

import logging
import shlex
from dataclasses import replace
from typing import Any

from embedcache import UsageError
from embedcache.files import Output
from embedcache.keys import text_of
from embedcache.tables import PREDICTION, Reader, plain
from trainers.api import naming, vectors
from trainers.api.options import Review
from trainers.auditing.first_batch import first_batch
from trainers.data.class_names import read_classes
from trainers.data.fields import infer_fields
from trainers.data.pairs import Pairs
from trainers.data.reading import sources_of
from trainers.data.writing import write_examples
from trainers.models.base import Resources
from trainers.models.zero_shot import ZeroShot
from trainers.pipeline import Pipeline
from trainers.runs.record import Run
from trainers.tasks import Classes

log = logging.getLogger(__name__)

_TEXT, _LABEL = "text", "label"


def first_rows(
    pairs: Pairs, options: Review, reader: Reader, output: Output | None, has_column: bool
) -> dict[str, Any]:
    """The rows get an empty column for the label, unless the data `has_column`."""
    classes = {} if options.classes is None else read_classes(options.classes)
    if classes and pairs.paired:
        raise UsageError("--classes is for single texts, and these rows are pairs; drop it.")
    task = naming.task_with(classes, Pairs([]), None) if classes else Classes()
    if classes:
        naming.as_rows(task, classes)  # It refuses names that mean nothing.
    task = replace(task, fields=infer_fields(pairs.rows, reader.options.decimal))
    choice = vectors.Choice.of(options)
    spaces = vectors.choose(choice, pairs, task, many=True)
    arguments = vectors.build_arguments(sources_of(options.data), reader)
    data, guesses = vectors.gather(choice, pairs, task, spaces, arguments)[0], None
    if names := naming.vectors_of(task, classes, choice, spaces):
        by_names = Pipeline(ZeroShot, ZeroShot.defaults, task, Resources(names=names), spaces)
        guesses = by_names.fit(data.take([])).outputs(data)
    picks = first_batch(data, options.k, guesses, options.seed)
    chosen = pairs.take([pick.row for pick in picks])
    rows = [
        {"id": row.id, "place": row.place, "texts": list(map(text_of, row.texts)), "label": None}
        | {PREDICTION: None if guesses is None else task.classes[guesses[pick.row].argmax()]}
        | {"reason": f"typical of {pick.share:.1%} of the rows"}
        for row, pick in zip(chosen.rows, picks, strict=True)
    ]
    if output:
        # No other column is added, so that the file reads as the data did, and no guess sways.
        chosen = with_text_column(chosen) if reader.options.column else chosen
        write_examples(output, chosen, {} if has_column else {_LABEL: [None] * len(rows)}, True)
    report: dict[str, Any] = {
        "task": options.task or "class",
        "labelled": 0,
        "unlabelled": len(pairs),
    }
    report |= {"predicted_by": "the classes' names" if names else None, "found": {}}
    return report | {"n": len(rows), "rows": rows} | ({"out": str(options.out)} if output else {})


def with_text_column(pairs: Pairs) -> Pairs:
    """A column that needed --column is renamed, so that `train` finds it unaided."""
    if not pairs or pairs.paired:
        return pairs
    holding = (
        n for n in pairs.rows[0].cells if all(x.cells.get(n) == x.texts[0] for x in pairs.rows)
    )
    if (own := next(holding, None)) is None or plain(own) == _TEXT:
        return pairs
    if any(_TEXT in map(plain, row.cells) for row in pairs.rows):
        log.warning(
            "The data has another column %r, which `train` would read; give it --column %s.",
            *(_TEXT, shlex.quote(own)),
        )
        return pairs
    cells = (
        {_TEXT if name == own else name: x for name, x in row.cells.items()} for row in pairs.rows
    )
    return Pairs([replace(row, cells=x) for row, x in zip(pairs.rows, cells, strict=True)])


def label_columns(run: Run) -> list[str]:
    """Those in which more rows for this run are labelled. Votes need columns of the user's."""
    if run.target or run.columns.keys() & {"raters", "votes", "rater"}:
        return []
    names = run.columns.get("label", _LABEL)
    return [names] if isinstance(names, str) else list(names)
