"""The flags that the trainers' commands share, and how scores are printed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import click

from embedcache.commands.flags import table

_MAX_GROUPS = 30

target = click.option(
    "--target",
    type=click.Choice(["mean", "median", "disagreement"]),
    help="Make the labels from the raters' votes.",
)
train = click.option("--train", required=True, multiple=True, metavar="DATA", help="Repeats.")
test = click.option("--test", metavar="DATA", help="Scored once, at the end.")
drop_leaks = click.option(
    "--drop-leaks", is_flag=True, help="Do not train on duplicates of held-out pairs."
)


def scores(parts: Mapping[str, Mapping[str, Any]]) -> str:
    """A table of named scores, each followed by its groups."""
    rows, notes = {}, []
    for name, part in parts.items():
        rows[name], groups = part, part.get("groups", {})
        if len(groups) > _MAX_GROUPS:
            notes.append(f"{name}: the mean of {len(groups):,} groups, which --json lists.")
        else:
            rows |= {f"  {group} ({name})": each for group, each in groups.items()}
        if by := part.get("split_by"):
            notes.append(f"{name}: " + ("as given." if by == "given" else f"split by {by}."))
        if "reason" in part:
            notes.append(f"{name}: {part['reason']}.")
    columns = ["n", "spearman", "pearson", "mse"]
    if any("alpha" in part for part in parts.values()):
        columns.append("alpha")
    body = table(["", *columns], [[name, *map(row.get, columns)] for name, row in rows.items()])
    return "\n".join([body, *notes])
