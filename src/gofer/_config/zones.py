"""Time zones, and times as people read them."""

import contextlib
import os
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from gofer._util.hints import did_you_mean
from gofer.errors import UsageError

_UNUSABLE = (KeyError, ValueError, OSError, TypeError)
_OFFSET = re.compile(r"(?:utc|gmt)? *([-+−–]) *([0-9]{1,2})(?::?([0-5][0-9]))?", re.I)


def zone(name: str | None) -> tzinfo:
    """The zone of this name in any letter case, or without one the machine's.

    An offset is read as people mean it: GMT+8 is east of Greenwich, though Etc/GMT+8 is west.
    """
    if not (name := (name or "").strip()[:100]):
        return _local()
    if (offset := _OFFSET.fullmatch(name)) and int(offset[2]) <= 14:
        distance = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(distance if offset[1] == "+" else -distance)
    with contextlib.suppress(*_UNUSABLE):
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    known = {key.lower(): key for key in available_timezones()}
    if found := known.get(name.lower().replace(" ", "_")):
        return ZoneInfo(found)
    if not known:
        raise UsageError(f'This machine knows no time zone "{name}". Install the package tzdata.')
    places = [key for key in known.values() if not key.startswith(("Etc/", "GMT"))]
    city = name.lower().replace(" ", "_")
    cities = [key for key in places if key.lower().endswith(f"/{city}")]
    hint = f'Did you mean "{min(cities)}"?' if cities else did_you_mean(name, places)
    hint = hint if hint.startswith("Did") else 'Write it like "Europe/Berlin" or "UTC+8".'
    raise UsageError(f'Unknown time zone "{name}". {hint}')


def _local() -> tzinfo:
    name = os.environ.get("TZ", "").lstrip(":") or "/etc/localtime"
    with contextlib.suppress(*_UNUSABLE):
        if not os.path.isabs(name):
            return ZoneInfo(name)
        key = os.path.realpath(name).partition("/zoneinfo/")[2] or None
        with open(name, "rb") as file:
            return ZoneInfo.from_file(file, key)
    return datetime.now().astimezone().tzinfo or UTC  # Windows tells only today's offset


def spelled(at: float, zone: tzinfo) -> str:
    return f"{datetime.fromtimestamp(at, zone):%a %Y-%m-%d %H:%M %Z}"


def spelled_with_zone(at: float, zone: tzinfo) -> str:
    """Such as "Fri 2030-01-04 09:00 CET, Europe/Berlin", since abbreviations are ambiguous."""
    text, name = spelled(at, zone), zone.key if isinstance(zone, ZoneInfo) else None
    return f"{text}, {name}" if name and not text.endswith(name) else text
