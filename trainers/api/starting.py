"""`data review` with no labels and no run: the first rows to label."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from embedcache import UsageError
from embedcache.files import Output
from embedcache.keys import text_of
from embedcache.tables import PREDICTION, Reader, Row, plain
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
from trainers.tasks import Classes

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
        if reader.options.column and not pairs.paired:
            chosen = Pairs(list(map(_with_text_column, chosen.rows)))
        write_examples(output, chosen, {} if has_column else {_LABEL: [None] * len(rows)}, True)
    report: dict[str, Any] = {
        "task": options.task or "class",
        "labelled": 0,
        "unlabelled": len(pairs),
    }
    report |= {"predicted_by": "the classes' names" if names else None, "found": {}}
    return report | {"n": len(rows), "rows": rows} | ({"out": str(options.out)} if output else {})


def _with_text_column(row: Row) -> Row:
    """A column that needed --column is renamed, so that `train` finds it unaided."""
    own = next((name for name, cell in row.cells.items() if cell == row.texts[0]), None)
    if _TEXT in map(plain, row.cells):
        return row
    return replace(row, cells={_TEXT if name == own else name: x for name, x in row.cells.items()})
