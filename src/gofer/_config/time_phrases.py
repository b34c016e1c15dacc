"""Reads "every weekday at 07:30", cron, and single times such as "in 20 minutes"."""

import re
import time
import unicodedata
from collections.abc import Mapping
from datetime import datetime, timedelta, tzinfo
from typing import Any

from cronsim import CronSim, CronSimError
from msgspec import Struct

from gofer._config.settings import check
from gofer._config.zones import spelled, zone
from gofer.errors import UsageError

_LONGEST = 200
_HORIZON = 50 * 365 * 86400
_REPEATING = '"every 5 minutes", "every weekday at 07:30" or five fields of cron'
_SINGLE = '"in 20 minutes", "tomorrow at 9:00", "2030-01-31 17:00" or "every monday at 8:00"'
_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_DAY_SETS = {"day": "*", "weekday": "1-5", "workday": "1-5", "weekend": "0,6", "week": "1"}
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_SHORT_UNITS = {"sec": 1, "min": 60, "hr": 3600, "s": 1, "m": 60, "h": 3600, "d": 86400}
_ADVERBS = {"hourly": "hour", "daily": "day", "weekly": "week", "monthly": "month"}
_MACROS = {"@weekly": "0 0 * * 0", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *"}
_AND = re.compile(r" ?, ?(?:and )?| and | ?& ?")
_MONTHLY = re.compile(r"month(?: on (?:the |day )?(?:(last)|([0-9]+)(?:st|[nr]d|th)?)( day)?)?")
_LENGTH = re.compile(r"([0-9]{1,7}(?:\.[0-9]+)?|an?(?= )) ?([a-z]+)")


class Schedule(Struct, frozen=True, forbid_unknown_fields=True):
    """An agent's `schedule` as a table."""

    when: str
    timezone: str | None = None
    prompt: str = "Do your scheduled task now."
    deliver: str | None = None
    user: str | None = None


class Recurrence(Struct, frozen=True):
    """Times that repeat: on the clock, or at a fixed distance from each other."""

    zone: tzinfo
    crons: tuple[str, ...] = ()
    seconds: float = 0

    def after(self, now: float, last: float | None = None) -> float:
        """The first time later than `now`. An interval keeps in step with the time `last`."""
        if self.seconds:
            return now + self.seconds - (0 if last is None else (now - last) % self.seconds)
        start = datetime.fromtimestamp(now, self.zone)
        # In a repeated hour cronsim may name its first pass, which is over.
        ahead = ((at.timestamp() for at in CronSim(cron, start)) for cron in self.crons)
        return min(next((at for at in times if at > now), now + _HORIZON) for times in ahead)


def check_schedule(value: Any) -> Schedule:
    """A phrase or a table; raises `UsageError` unless it can be followed."""
    table = dict(value) if isinstance(value, Mapping) else {"when": value}
    schedule = check(table, Schedule, "schedule")
    rule(schedule.when, schedule.timezone)
    if not schedule.prompt.strip():
        raise UsageError("The schedule's prompt is empty. Say what the agent is to do.")
    if schedule.deliver is not None and not re.fullmatch(r"\s*[\w-]+:\s*\S.*", schedule.deliver):
        fix = "Write CHANNEL:CHAT, as /status shows it."
        raise UsageError(f'deliver = "{schedule.deliver}" is no address. {fix}')
    return schedule


def rule(phrase: str, timezone: str | None = None) -> Recurrence:
    place, now = zone(timezone), time.time()
    try:
        found = _repeating(_tidy(phrase), place)
        if found.after(now) >= now + _HORIZON:
            raise CronSimError("That time never comes")
    except (ValueError, CronSimError) as error:
        raise _unreadable(phrase, error, _REPEATING) from None
    return found


def first_time(phrase: str, timezone: str | None, now: float) -> tuple[float, Recurrence | None]:
    """When a reminder is due, and its rule if it repeats."""
    place = zone(timezone)
    try:
        text = _tidy(phrase)
        if re.search(rf"\b(every|each|{'|'.join(_ADVERBS)}|\w+days|weekends)\b|[*@]", text):
            if not text.startswith("in "):
                found = rule(phrase, timezone)
                return found.after(now), found
        at = _single(text, place, now)
    except UsageError:
        raise
    except (ValueError, OverflowError, OSError, CronSimError) as error:
        raise _unreadable(phrase, error, _SINGLE) from None
    if not now < at < now + _HORIZON:
        problem = "is past" if at <= now else "is more than 50 years away"
        raise UsageError(f'"{phrase}" {problem}. It is now {spelled(now, place)}.')
    return at, None


def _unreadable(phrase: str, error: Exception, examples: str) -> UsageError:
    why = f" {error}." if isinstance(error, CronSimError) else ""
    return UsageError(f'Cannot read the time "{phrase[:_LONGEST]}".{why} Write, say, {examples}.')


def _tidy(phrase: str) -> str:
    if len(phrase) > _LONGEST:
        raise CronSimError(f"It has more than {_LONGEST} characters")
    text = unicodedata.normalize("NFKC", phrase).lower().replace("–", "-")
    return " ".join(re.sub(r"([ap])\.m\b\.?", r"\1m", text).split()).rstrip(".")


def _repeating(text: str, place: tzinfo) -> Recurrence:
    text = _MACROS.get(text, text)
    if re.match(r"[0-9*][0-9*,/-]* [0-9*]", text):
        if len(text.split()) != 5:
            raise CronSimError("Cron has five fields: minute, hour, day, month and weekday")
        return Recurrence(place, (text,))
    text = re.sub(r"^at (.+?) ((?:every|each|on|daily)\b.*)", r"\2 at \1", text)
    first, space, rest = text.partition(" ")
    if noun := _ADVERBS.get(first.removeprefix("@")):
        text = f"every {noun}{space}{rest}"
    days, _, clocks = text.partition(" at ")
    # "monday at 9" could mean the next one alone.
    found = re.fullmatch(r"(?:every|each) (.+)|(?:on )?(.*(?:days|weekends))", days)
    if not found:
        raise ValueError
    days = found[1] or found[2]
    if not clocks and (days in ("second", "minute", "hour") or days[0].isdigit()):
        return _interval(_seconds(days if days[0].isdigit() else f"1 {days}"), place)
    tail = _dates(days)
    times = [_clock(each) for each in _AND.split(clocks or "0:00")]
    return Recurrence(place, tuple(f"{minute} {hour} {tail}" for hour, minute in times))


def _interval(seconds: float, place: tzinfo) -> Recurrence:
    """One that fits into an hour or a day keeps to the clock."""
    if seconds < 1:
        raise CronSimError("The shortest interval is a second")
    if seconds % 60 == 0 and 3600 % seconds == 0:
        return Recurrence(place, (f"*/{seconds / 60:.0f} * * * *",))
    if seconds % 3600 == 0 and 86400 % seconds == 0:
        hours = ",".join(map(str, range(0, 24, int(seconds) // 3600)))
        return Recurrence(place, (f"0 {hours} * * *",))
    return Recurrence(place, seconds=seconds)


def _seconds(text: str) -> float:
    if _LENGTH.sub("", text).replace(" and ", "").strip(" ,"):
        raise ValueError
    units, total = _UNITS | _SHORT_UNITS, 0.0
    for count, unit in _LENGTH.findall(text):
        if not (size := units.get(unit if len(unit) < 3 else unit.removesuffix("s"))):
            raise ValueError
        total += size * (1 if count[0] == "a" else float(count))
    return total


def _dates(text: str) -> str:
    """The last three fields of cron."""
    if found := _MONTHLY.fullmatch(text):
        return f"{'L' if found[1] else found[2] or 1} * *"
    days: list[str] = []
    for item in _AND.split(text.removeprefix("week on ")):
        if span := re.fullmatch(r"(\w+)(?: ?- ?| to | through )(\w+)", item):
            first, last = _weekday(span[1]), _weekday(span[2])
            days += [str((first + step) % 7) for step in range((last - first) % 7 + 1)]
        else:
            days.append(_DAY_SETS.get(item.removesuffix("s")) or str(_weekday(item)))
    return f"* * {','.join(days)}"


def _weekday(word: str) -> int:
    stem = word.removesuffix("s")
    for number, day in enumerate(_DAYS):
        if len(stem) >= 3 and day.startswith(stem):
            return number
    raise ValueError


def _clock(text: str) -> tuple[int, int]:
    text = {"noon": "12:00", "midnight": "0:00"}.get(text, text)
    if not (found := re.fullmatch(r"([0-9]{1,2})(?:[:.]([0-9]{2})(?::00)?)? ?([ap]m)?", text)):
        raise ValueError
    hour, minute = int(found[1]), int(found[2] or 0)
    if minute > 59 or hour not in (range(1, 13) if found[3] else range(24)):
        raise CronSimError(f"No clock shows {text}")
    return hour % 12 + 12 * (found[3] == "pm") if found[3] else hour, minute


def _single(text: str, place: tzinfo, now: float) -> float:
    if text.startswith("in "):
        return now + _seconds(text[3:])
    text = re.sub(r"^at (.+?) ((?:on|next|today|tomorrow)\b.*)", r"\2 at \1", text)
    text = re.sub(r"^(on|next) ", "", text)
    if re.fullmatch(r"[0-9-]{10}[t ][0-9]{2}:[0-9:.]+(z|[+-][0-9:]+)?", text):
        exact = datetime.fromisoformat(text.upper())
        return exact.replace(tzinfo=exact.tzinfo or place).timestamp()
    found = re.fullmatch(r"(?:([a-z]{3,}|[0-9-]{10}) )?(?:at )?(.+)", text)
    if not found:
        raise ValueError
    day, (hour, minute) = found[1], _clock(found[2])
    if day in ("today", "tomorrow"):
        date = datetime.fromtimestamp(now, place) + timedelta(days=day == "tomorrow")
    elif day and day[0].isdigit():
        date = datetime.fromisoformat(day)
    else:
        return Recurrence(place, (f"{minute} {hour} * * {_weekday(day) if day else '*'}",)).after(
            now
        )
    return datetime(date.year, date.month, date.day, hour, minute, tzinfo=place).timestamp()
