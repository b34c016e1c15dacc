"""Reads dates and times as people write ISO 8601: the seconds or the time may be left out."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any


def _read_datetime(text: str) -> datetime:
    # Python takes any character after the date for a "T", and so reads an offset as a time.
    if re.match(r"\d{4}-\d\d-\d\d([Tt ]|$)", text.strip()):
        with suppress(ValueError):
            return datetime.fromisoformat(text.strip().upper())
    raise ValueError(
        "expected a date and time, such as 2030-01-31T10:00 or 2030-01-31T10:00+01:00."
    )


def _read_date(text: str) -> date:
    with suppress(ValueError):
        return date.fromisoformat(text.strip())
    raise ValueError("expected a date, such as 2030-01-31.")


def _read_time(text: str) -> time:
    if found := re.fullmatch(r"(\d\d?)(:.*)", text.strip().upper()):
        with suppress(ValueError):
            return time.fromisoformat(found[1].zfill(2) + found[2])
    raise ValueError("expected a time of day, such as 14:30.")


# For each type, its `format` in a schema and how to read it.
DATES: dict[type, tuple[str, Callable[[str], Any]]] = {
    datetime: ("date-time", _read_datetime),
    date: ("date", _read_date),
    time: ("time", _read_time),
}
