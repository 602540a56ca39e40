"""Dates as people write them, in seconds since 1970."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

from embedcache import InputError
from trainers.data.numbers import to_number

# Whether the day or the month comes first in 03/04/2024; "none" where no training cell showed it.
Order = Literal["day", "month", "none"]

# With a short year, only slashes or two digits throughout: 1.2.10 is a version.
_IN_DIGITS = re.compile(r"\d\d?([-./])\d\d?\1\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d")
_ORDERED_FORMATS = {"day": ("%d/%m/%Y", "%d/%m/%y"), "month": ("%m/%d/%Y", "%m/%d/%y"), "none": ()}
_CLEAR = re.compile(r"\d{4}/\d\d?/\d\d?|(\d\d?[ -][A-Za-z]+|[A-Za-z]+ \d\d?,)[ -]\d{2,4}")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y", "%d-%b-%y")
_TIME = re.compile(r",? ([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))? ?([AaPp][Mm])?$")


def iso_seconds(cell: Any) -> float | None:
    try:
        time = datetime.fromisoformat(str(cell).strip())
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def seconds(cell: Any, order: Order) -> float | None:
    """A plain number is no date, since it may count days or seconds, from any start."""
    if to_number(cell, "") is not None:
        return None
    if (found := iso_seconds(cell)) is not None:
        return found
    day, clock = str(cell).strip(), 0.0
    if time := _TIME.search(day):
        hour = int(time[1]) % 12 + 12 * (time[4].upper() == "PM") if time[4] else int(time[1])
        day, clock = day[: time.start()], 3600 * hour + 60 * int(time[2]) + int(time[3] or 0)
    midnight = _midnight(day, order)
    return None if midnight is None else midnight + clock


@lru_cache(maxsize=1 << 14)
def _midnight(day: str, order: Order) -> float | None:
    formats: Sequence[str] = ("%Y/%m/%d", *_NAMED_MONTHS) if _CLEAR.fullmatch(day) else ()
    if _IN_DIGITS.fullmatch(day):
        day, formats = re.sub("[-.]", "/", day), _ORDERED_FORMATS[order]
    for each in formats:
        with suppress(ValueError):
            return datetime.strptime(day, each).replace(tzinfo=UTC).timestamp()
    return None


def is_date(cell: Any) -> bool:
    return seconds(cell, "day") is not None or seconds(cell, "month") is not None


def infer_order(cells: Sequence[tuple[str, Any]]) -> Order:
    """From a column's dates, each with its place. A number over 12 shows which is the day."""
    shown: Counter[Order] = Counter()
    doubtful = []
    for place, cell in cells:
        day, month = seconds(cell, "day"), seconds(cell, "month")
        if day is None or month is None:
            shown["month" if day is None else "day"] += 1
        elif seconds(cell, "none") is None:
            doubtful.append((place, str(cell).strip()))
    if shown:
        return shown.most_common(1)[0][0]
    for place, cell in doubtful:
        if "." not in cell:  # Those who write dots put the day first.
            raise InputError(
                f"{place}: cannot tell the day from the month in {cell!r}, nor does any other row "
                "show it; write the dates as 2024-12-31."
            )
    return "day" if doubtful else "none"
