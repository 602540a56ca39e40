"""Self-contained HTML pages, from the templates beside this file. Every value is escaped."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from trainers.data.classes import names_in
from trainers.reports import wording
from trainers.runs.held_out import shortened


def render(template: str, **values: Any) -> bytes:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("trainers.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values).encode(errors="replace")


def worst_rows(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    def label(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.0f}" if value.is_integer() else wording.figure(value)
        return ", ".join(names_in(value)) or "(none)"

    return [
        {
            "id": row["id"],
            "texts": list(map(shortened, row["texts"])),
            "label": label(row["label"]),
            "prediction": label(row["prediction"]),
            "words": row.get("words", []),
            "neighbours": [
                {
                    "label": label(each["label"]),
                    "text": " / ".join(filter(None, each.get("texts") or [each.get("text")]))
                    or each["row"],
                }
                for each in row.get("neighbours", [])
            ],
        }
        for row in rows
    ]
