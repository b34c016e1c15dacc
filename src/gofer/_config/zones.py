"""Time zones, and times as people read them."""

import contextlib
import os
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from gofer._util.hints import did_you_mean
from gofer.errors import UsageError

_UNUSABLE = (KeyError, ValueError, OSError, TypeError)


def zone(name: str | None) -> tzinfo:
    """The zone of this name in any letter case, or without one the machine's."""
    if not (name := (name or "").strip()[:100]):
        return _local()
    with contextlib.suppress(*_UNUSABLE):
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    known = {key.lower(): key for key in available_timezones()}
    if found := known.get(name.lower().replace(" ", "_")):
        return ZoneInfo(found)
    if not known:
        raise UsageError(f'This machine knows no time zone "{name}". Install the package tzdata.')
    cities = [key for key in known.values() if key.lower().endswith(f"/{name.lower()}")]
    hint = f'Did you mean "{min(cities)}"?' if cities else did_you_mean(name, known.values())
    hint = hint if hint.startswith("Did") else 'Write it like "Europe/Berlin".'
    raise UsageError(f'Unknown time zone "{name}". {hint}')


def _local() -> tzinfo:
    name = os.environ.get("TZ", "").lstrip(":") or "/etc/localtime"
    with contextlib.suppress(*_UNUSABLE):
        if not os.path.isabs(name):
            return ZoneInfo(name)
        with open(name, "rb") as file:
            return ZoneInfo.from_file(file)
    return datetime.now().astimezone().tzinfo or UTC  # Windows tells only today's offset


def spelled(at: float, zone: tzinfo) -> str:
    return f"{datetime.fromtimestamp(at, zone):%a %Y-%m-%d %H:%M %Z}"
