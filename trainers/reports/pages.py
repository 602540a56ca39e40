"""Self-contained HTML pages, from the templates beside this file. Every value is escaped."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from embedcache import Span
from embedcache.keys import Text
from trainers.data.classes import names_in
from trainers.reports import wording
from trainers.runs.held_out import texts_in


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

    def around_target(text: Text) -> tuple[str, str, str]:
        if not isinstance(text, Span):
            return text, "", ""
        return text.text[: text.start], text.text[text.start : text.end], text.text[text.end :]

    return [
        {
            "id": row["id"],
            "texts": list(map(around_target, texts_in(row))),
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
