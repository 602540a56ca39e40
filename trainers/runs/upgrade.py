"""The one upgrade of what earlier releases stored, from run format 1 to today's."""

from __future__ import annotations

import re
from typing import Any

from trainers.features import lexical
from trainers.features.extraction import Arrays, prefixed
from trainers.models.ubjson import booster_arrays


def upgrade_record(fields: dict[str, Any]) -> dict[str, Any]:
    """A call from Python held its data, if that was a dict of columns. It is not passed on."""
    call = re.match(
        r"(trainers\.\w+)\(.*\b(train|dev|test)=\[?\{", fields.get("command") or "", re.S
    )
    metrics = [part.get("metric") for part in fields.get("metrics", {}).values()]
    fields = {"ranked_by": metrics[0] if metrics else None} | fields
    return fields | {"command": f"{call[1]}(...)"} if call else fields


def upgrade_state(arrays: Arrays, facts: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    """Words were kept in the clear, and boosted trees in XGBoost's own format."""
    if "rarity" in facts:
        arrays |= prefixed("features", lexical.hashed(facts.pop("rarity")))
    for name in [name for name in arrays if name.endswith("booster")]:
        trees = booster_arrays(arrays.pop(name).tobytes())
        arrays |= {name.removesuffix("booster") + part: array for part, array in trees.items()}
    return arrays, facts
