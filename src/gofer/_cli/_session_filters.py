"""Options that choose among stored sessions: by `meta`, and by age."""

import re
from datetime import datetime, timedelta

import click

from gofer.errors import UsageError

_UNITS = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _pairs(context: click.Context, option: click.Parameter, given: list[str]) -> dict[str, str]:
    meta: dict[str, str] = {}
    for pair in given:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals):
            raise UsageError(f'--meta takes KEY=VALUE, as in tenant=acme, not "{pair}".')
        if meta.setdefault(key, value) != value:
            raise UsageError(f'--meta has two values for "{key}", and no session has both.')
    return meta


meta_option = click.option(
    "--meta",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_pairs,
    help="Only sessions with this in their meta. Repeat it for more.",
)


def age(text: str, flag: str) -> timedelta:
    """A length of time such as "90d" or "12 hours". A bare "m" could be minutes or months."""
    if found := re.fullmatch(r"(\d{1,7}(?:\.\d+)?) *([a-z]+)", text.strip().lower()):
        for short, unit in _UNITS.items():
            if found[2] in (short, unit, unit[:-1]):
                return timedelta(**{unit: float(found[1])})
    raise UsageError(
        f'{flag} takes a number and one of s, min, h, d and w, as in 90d, not "{text}".'
    )


def moment(text: str | None, flag: str) -> datetime | timedelta | None:
    """A date, a date and time, or an age."""
    if text is None:
        return None
    try:
        return datetime.fromisoformat(text.strip()) if "-" in text else age(text, flag)
    except (ValueError, UsageError):
        raise UsageError(
            f'{flag} takes a date such as 2030-01-31 or an age such as 30d, not "{text}".'
        ) from None
