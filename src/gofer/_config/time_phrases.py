"""Reads "every weekday at 07:30", cron, and single times such as "in 20 minutes"."""

import re
import time
import unicodedata
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta, tzinfo
from typing import Any, Self

from cronsim import CronSim, CronSimError
from msgspec import Struct

from gofer._config.settings import check, section
from gofer._config.zones import spelled, zone
from gofer.errors import UsageError

_LONGEST = 200
_HORIZON = 50 * 365 * 86400
_REPEATING = '"every 5 minutes", "every weekday at 07:30" or five fields of cron'
_SINGLE = '"in 20 minutes", "tomorrow at 9:00", "2030-01-31 17:00" or "every monday at 8:00"'
_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_DAY_SETS = {"day": "*", "weekday": "12345", "workday": "12345", "weekend": "06", "week": "1"}
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_SHORT_UNITS = {"sec": 1, "min": 60, "hr": 3600, "s": 1, "m": 60, "h": 3600, "d": 86400}
_ADVERBS = {"hourly": "hour", "daily": "day", "nightly": "night", "weekly": "week"}
_ADVERBS |= {"monthly": "month", "yearly": "year", "annually": "year"}
_MONTHS = ["january", "february", "march", "april", "may", "june", "july", "august"]
_MONTHS += ["september", "october", "november", "december"]
_ORDINALS = {"first": "#1", "second": "#2", "third": "#3", "fourth": "#4", "last": "L"}
_ORDINALS |= {"1st": "#1", "2nd": "#2", "3rd": "#3", "4th": "#4"}
_PARTS_OF_DAY = {"morning": "8:00", "afternoon": "15:00", "evening": "18:00", "night": "21:00"}
_MACROS = {"@weekly": "0 0 * * 0", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *"}
_AND = re.compile(r" ?, ?(?:and )?| and | ?& ?")
_NTH = r"([0-9]{1,2})(?:st|[nr]d|th)?"
_DAY_OF_MONTH = re.compile(rf"(?:the |day )?(?:(first|last)|{_NTH})(?: day)?")
_DATE = re.compile(
    rf"(?:([a-z]+)\.? (?:the )?{_NTH}|(?:the )?{_NTH}\.? (?:of )?([a-z]+))(?:,? ([0-9]{{4}}))?"
)
_CLOCK = r"(?:noon|midnight|[0-9]{1,2}(?:[:.][0-9]{2}(?::00)?)? ?(?:[ap]m|o['’]clock)?)"
_CLOCKS = rf"{_CLOCK}(?:(?:{_AND.pattern})(?:at )?{_CLOCK})*"
_PART_OF_DAY = re.compile(rf"(?: in the| at)? ({'|'.join(_PARTS_OF_DAY)})(s?)\b")
_REPEATS = re.compile(
    rf"\b(every|each|{'|'.join(_ADVERBS)}|\w+days|weekends|\w+ings|nights|of the month)\b|\*|^@"
)
_SYNONYMS = {
    r"\beveryday\b": "every day",
    r"\bonce (an?|per) ": "every ",
    r"\b(business|working|work|week) day": "weekday",
    r"\bmidday\b": "noon",
    r"\b(every|each) quarter\b(?! )|\bquarterly\b": "every 3 months",
    r"\bfortnightly\b|\b(every|each) fortnight\b": "every 2 weeks",
    r"\ban hour and a half\b": "90 minutes",
    r"\b(the )?day after tomorrow\b": "in 2 days",
    r"([ap])\.m\b\.?": r"\1m",
}
_EVERY_FEW = re.compile(r"([0-9]{1,3}) (?:days|(?:weeks(?: on)? )?([a-z]{3,}))")
_PART_OF_WEEK = re.compile(
    rf"(?:every|each) (?P<length>.*?(?:minute|min|hour|hr)s?)(?:,? on (?P<before>.+?))?"
    rf"(?:,? (?:from|between) (?P<first>{_CLOCK})(?: to | and | until | ?- ?)(?P<last>{_CLOCK}))?"
    r"(?:,? on (?P<after>.+))?"
)
_NAMES_A_ZONE = re.compile(r"\b(utc|gmt|[ecmp][sd]?t|ces?t|[bij]st|[a-z]{4,}/[a-z]{4,})\b", re.I)
_LENGTH = re.compile(r"([0-9]{1,7}(?:\.[0-9]+)?|an?(?= )) ?([a-z]+)")


class Schedule(Struct, frozen=True, forbid_unknown_fields=True):
    """An agent's `schedule` as a table."""

    when: str
    timezone: str | None = None
    prompt: str = "Do your scheduled task now."
    deliver: str | None = None
    user: str | None = None


class ReminderSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The table `[tools.reminders]`."""

    timezone: str | None = None  # also that of chats which have chosen none
    deliver: str | None = None  # for reminders that are set outside a chat


def reminder_settings() -> ReminderSettings:
    return section("tools.reminders", ReminderSettings)


class Recurrence(Struct, frozen=True):
    """Times that repeat: on the clock, or at a fixed distance from each other."""

    zone: tzinfo
    crons: tuple[str, ...] = ()
    seconds: float = 0
    days_apart: int = 1  # of the days that `crons` name, only those this far apart count

    @classmethod
    def never(cls, zone: tzinfo) -> Self:
        """For what happens once: its next time is beyond any that can be set."""
        return cls(zone, seconds=2 * _HORIZON)

    def after(self, now: float, last: float | None = None) -> float:
        """The first time later than `now`. An interval keeps in step with the time `last`."""
        if self.seconds:
            return now + self.seconds - (0 if last is None else (now - last) % self.seconds)
        start = datetime.fromtimestamp(now, self.zone)
        ahead = (self._times(cron, start, last) for cron in self.crons)
        # In a repeated hour cronsim may name its first pass, which is over.
        return min(next((at for at in times if at > now), now + _HORIZON) for times in ahead)

    def _times(self, cron: str, start: datetime, last: float | None) -> Iterator[float]:
        last_day = None if last is None else datetime.fromtimestamp(last, self.zone).date()
        for at in CronSim(cron, start):
            if last_day is None or (at.date() - last_day).days % self.days_apart == 0:
                yield at.timestamp()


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
    """`read_time`, for a time that must lie ahead."""
    at, repeating = read_time(phrase, timezone, now)
    if not now < at < now + _HORIZON:
        problem = "is past" if at <= now else "is more than 50 years away"
        raise UsageError(f'"{phrase}" {problem}. It is now {spelled(now, zone(timezone))}.')
    return at, repeating


def read_time(phrase: str, timezone: str | None, now: float) -> tuple[float, Recurrence | None]:
    """The first time that a phrase names, and its rule if it repeats."""
    place = zone(timezone)
    try:
        text = _tidy(phrase)
        if _REPEATS.search(text) and not text.startswith("in "):
            found = rule(phrase, timezone)
            return found.after(now), found
        return _single(text, place, now), None
    except UsageError:
        raise
    except (ValueError, OverflowError, OSError, CronSimError) as error:
        raise _unreadable(phrase, error, _SINGLE) from None


def _unreadable(phrase: str, error: Exception, examples: str) -> UsageError:
    why = f" {error}." if isinstance(error, CronSimError) else ""
    if _NAMES_A_ZONE.search(phrase[:_LONGEST]):
        why = " Leave the zone out of it, and give that as the timezone."
    return UsageError(f'Cannot read the time "{phrase[:_LONGEST]}".{why} Write, say, {examples}.')


def _tidy(phrase: str) -> str:
    if len(phrase) > _LONGEST:
        raise CronSimError(f"It has more than {_LONGEST} characters")
    text = unicodedata.normalize("NFKC", phrase).lower().replace("–", "-")
    text = " ".join(text.split())
    for pattern, plain in _SYNONYMS.items():
        text = re.sub(pattern, plain, text)
    return text.rstrip(".!")


def _repeating(text: str, place: tzinfo) -> Recurrence:
    text = _MACROS.get(text, text)
    if re.match(r"[0-9*][0-9*,/-]* [0-9*]", text):
        if len(text.split()) != 5:
            raise CronSimError("Cron has five fields: minute, hour, day, month and weekday")
        return Recurrence(place, (text,))
    if re.fullmatch(r"(every|each) [0-9:.]+", text):
        raise CronSimError("That could be a length or a time of day")
    limited = _PART_OF_WEEK.fullmatch(re.sub(r"^hourly\b", "every hour", text))
    if limited and (limited["before"] or limited["first"] or limited["after"]):
        return _limited_interval(limited, place)
    days, times = _days_and_times(text)
    first, space, rest = days.partition(" ")
    if noun := _ADVERBS.get(first.removeprefix("@")):
        days = f"every {noun}{space}{rest}"
    days = re.sub(
        r"^(?:on |every |each )?(.+) of (?:every|each|the) month$", r"every month on \1", days
    )
    # "monday at 9" could mean the next one alone.
    found = re.fullmatch(r"(?:every|each)(?: (.+))?|(?:on )?(.*(?:days|weekends))", days)
    if not found or not (found[1] or found[2] or times):
        raise ValueError
    days = found[1] or found[2] or "day"
    days = re.sub(r"^other (day|week|month)\b", r"2 \1s", days)
    days = re.sub(r"^other ", "2 ", days)
    if not times and (seconds := _period(days)) is not None:
        return _interval(seconds, place)
    days, days_apart = _spaced_days(days)
    crons = tuple(f"{minute} {hour} {_dates(days)}" for hour, minute in times or [(0, 0)])
    return Recurrence(place, crons, days_apart=days_apart)


def _period(text: str) -> float | None:
    """The seconds of what follows "every", if that is a length of time."""
    if text in ("second", "minute", "hour"):
        return _UNITS[text]
    if text == "half hour":
        return 1800
    try:
        return _seconds(text) if text[0].isdigit() else None
    except ValueError:
        return None


def _spaced_days(text: str) -> tuple[str, int]:
    """The days and their distance in "3 days", "2 weeks on monday" or "2 tuesdays"."""
    found = _EVERY_FEW.fullmatch(text)
    if not found or not int(found[1]) or found[2] == "months" or _date(text):
        return text, 1
    if not found[2]:
        return "day", int(found[1])
    return "week" if found[2] == "weeks" else _DAYS[_weekday(found[2])], 7 * int(found[1])


def _limited_interval(found: re.Match[str], place: tzinfo) -> Recurrence:
    """Such as "every 30 minutes from 9am to 5pm on weekdays". Both ends count."""
    seconds = _period(found["length"])
    if not seconds or seconds % 60:
        raise ValueError
    first, last = 0, 24 * 60 - 1
    if found["first"]:
        first, last = (h * 60 + m for h, m in (_clock(found[end], "") for end in ("first", "last")))
    if last <= first:
        raise CronSimError("It must end later in the day than it begins, as in 9am to 5pm")
    hours_by_minute: dict[int, list[str]] = {}
    for hour, minute in (divmod(at, 60) for at in range(first, last + 1, int(seconds) // 60)):
        hours_by_minute.setdefault(minute, []).append(str(hour))
    days = _dates(found["before"] or found["after"] or "day")
    crons = (f"{minute} {','.join(hours)} {days}" for minute, hours in hours_by_minute.items())
    return Recurrence(place, tuple(crons))


def _days_and_times(text: str) -> tuple[str, list[tuple[int, int]]]:
    """Takes "every tuesday 8am", "8am on tuesday" or "tuesday evening at 7" apart."""
    part = ""
    text = text.replace("tonight", "today night").replace("nightly", "every night")
    if found := _PART_OF_DAY.search(text):
        part, before = found[1], text[: found.start()]
        before = "today" if before == "this" else before
        # "monday mornings" repeats, as "mondays" does.
        text = f"{before}{found[2]}{text[found.end() :]}"
    days, clocks = _split_off_clocks(text)
    if not (clocks := clocks or _PARTS_OF_DAY.get(part, "")):
        return days, []
    times = [_clock(each.removeprefix("at "), part) for each in _AND.split(clocks)]
    names_a_day = days not in ("", "today", "tomorrow", "every", "each", "every day", "daily")
    if part == "night" and names_a_day and any(hour < 5 for hour, _ in times):
        raise CronSimError('That is after midnight. Name the day that has begun, without "night"')
    return days, times


def _split_off_clocks(text: str) -> tuple[str, str]:
    if found := re.fullmatch(rf"(?:(.*?),? )??(?:at |@ ?)({_CLOCKS})(?:,? ([a-z].*))?", text):
        return " ".join(filter(None, [found[1], found[3]])), found[2]
    # Without "at", a bare number after a month's name or "the" is a day, not an hour.
    for found in re.finditer(rf"(?:^|,? )(?=({_CLOCKS})$)", text):
        days, last = text[: found.start()], text[: found.start()].rpartition(" ")[2]
        wants_day = _month(last.rstrip(".")) or last in ("the", "on") or days.endswith("on day")
        if not (wants_day and found[1][0].isdigit() and _AND.split(found[1])[0].isdigit()):
            return days, found[1]
    found = re.fullmatch(rf"({_CLOCKS}),? ([a-z].*)", text)
    if found and not (found[1].isdigit() and _DATE.fullmatch(text) and _date(text)):
        return found[2], found[1]
    return text, ""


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
    if text == "year":
        return "1 1 *"
    if (date := _date(re.sub(r"^year,? (on )?", "", text))) and not date[0]:
        return f"{date[2]} {date[1]} *"
    if found := re.fullmatch(r"month(?: on (.+))?", text):
        return _days_of_month(found[1] or "1")
    if found := re.fullmatch(r"([2346]) months(?: on (.+))?", text):  # these fit into a year
        day, _, weekday = _days_of_month(found[2] or "1").split()
        return f"{day} */{found[1]} {weekday}"
    if found := re.fullmatch(r"day,? (?:except|but) (?:on )?(.+)", text):
        return f"* * {','.join(sorted(set('0123456') - set(_weekdays(found[1]))))}"
    return f"* * {','.join(_weekdays(text.removeprefix('week on ')))}"


def _weekdays(text: str) -> list[str]:
    days: list[str] = []
    for item in _AND.split(text.replace("/", ",")):
        if span := re.fullmatch(r"(\w+)(?: ?- ?| to | through )(\w+)", item):
            first, last = _weekday(span[1]), _weekday(span[2])
            days += [str((first + step) % 7) for step in range((last - first) % 7 + 1)]
        else:
            days += _DAY_SETS.get(item.removesuffix("s")) or str(_weekday(item))
    return days


def _days_of_month(text: str) -> str:
    found = re.fullmatch(r"(?:the )?(\w+) ([a-z]+)", text)
    if found and found[1] in _ORDINALS and found[2] != "day":
        return f"* * {_weekday(found[2])}{_ORDINALS[found[1]]}"
    days = []
    for item in _AND.split(text):
        if not (found := _DAY_OF_MONTH.fullmatch(item)):
            raise ValueError
        days.append(found[2] or {"first": "1", "last": "L"}[found[1]])
    return f"{','.join(days)} * *"


def _date(text: str) -> tuple[int | None, int, int] | None:
    """The year, month and day of "March 3" or "3rd of March 2030"."""
    found = _DATE.fullmatch(text)
    if not found or not (month := _month(found[1] or found[4])):
        return None
    return int(found[5]) if found[5] else None, month, int(found[2] or found[3])


def _month(word: str) -> int | None:
    numbers = (number for number, name in enumerate(_MONTHS, 1) if name.startswith(word))
    return next(numbers, None) if len(word) >= 3 else None


def _weekday(word: str) -> int:
    stem = word.removesuffix("s")
    for number, day in enumerate(_DAYS):
        if len(stem) >= 3 and day.startswith(stem):
            return number
    raise ValueError


def _clock(text: str, part_of_day: str) -> tuple[int, int]:
    text = {"noon": "12:00", "midnight": "0:00"}.get(text, re.sub(" ?o['’]clock", "", text))
    if not (found := re.fullmatch(r"([0-9]{1,2})(?:[:.]([0-9]{2})(?::00)?)? ?([ap]m)?", text)):
        raise ValueError
    hour, minute = int(found[1]), int(found[2] or 0)
    if minute > 59 or hour not in (range(1, 13) if found[3] else range(24)):
        raise CronSimError(f"No clock shows {text}")
    if found[3]:
        return hour % 12 + 12 * (found[3] == "pm"), minute
    if part_of_day == "night" and (hour < 5 or hour == 12):
        return hour % 12, minute
    return hour + 12 * (part_of_day not in ("", "morning") and 0 < hour < 12), minute


def _single(text: str, place: tzinfo, now: float) -> float:
    found = re.fullmatch(r"in (.+)|(.+) from now", text)
    if found and not re.search(rf" at |:|[0-9] ?[ap]m\b|{_PART_OF_DAY.pattern}", text):
        return now + _seconds((found[1] or found[2]).replace("half an hour", "30 minutes"))
    if re.fullmatch(r"(on )?[0-9-]{10}[t ][0-9]{2}:[0-9:.]+(z|[+-][0-9:]+)?", text):
        exact = datetime.fromisoformat(text.removeprefix("on ").upper())
        return exact.replace(tzinfo=exact.tzinfo or place).timestamp()
    day, times = _days_and_times(text)
    if len(times) != 1:
        raise CronSimError("It needs one time of day")
    [(hour, minute)], day = times, re.sub(r"^(on )?(next |this )?", "", day)
    if day in ("today", "tomorrow"):
        after_midnight = "night" in text and hour < 5  # "tonight at 1" is tomorrow's date
        ahead = timedelta(days=(day == "tomorrow") + after_midnight)
        date = datetime.fromtimestamp(now, place) + ahead
    elif found := re.fullmatch(r"in ([0-9]+ (?:day|week)s?|a week)", day):
        date = datetime.fromtimestamp(now, place) + timedelta(seconds=_seconds(found[1]))
    elif re.fullmatch(r"[0-9-]{10}", day):
        date = datetime.fromisoformat(day)
    elif (named := _date(day)) and named[0]:
        date = datetime(named[0], named[1], named[2])
    else:
        return Recurrence(place, (f"{minute} {hour} {_next_date(day)}",)).after(now)
    return datetime(date.year, date.month, date.day, hour, minute, tzinfo=place).timestamp()


def _next_date(text: str) -> str:
    """The last three fields of cron for "March 3", "the 15th", "friday" or any day."""
    if date := _date(text):
        return f"{date[2]} {date[1]} *"
    if text.startswith("the "):
        return _days_of_month(text)
    return f"* * {_weekday(text) if text else '*'}"
