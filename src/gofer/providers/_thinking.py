"""The option `thinking`, as the nearest thing that a model takes."""

from typing import Any, NamedTuple

from gofer.errors import UsageError
from gofer.providers._facts import LEVELS

_BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
_OTHER_WORDS = {
    **dict.fromkeys(["off", "false", "no", "disabled"], "none"),
    **dict.fromkeys(["on", "true", "yes", "enabled"], "medium"),
}


class Effort(NamedTuple):
    """How much to think, in both of the units that vendors use."""

    level: str
    budget: int  # tokens; 0 for the level "none"
    wanted: bool  # False where the user turned thinking off, even if the model cannot

    def budget_within(self, limit: int, least: int) -> int:
        """Thinking counts against a reply's limit, so some of that is left for the answer."""
        return max(min(self.budget, limit * 7 // 8), least)


def effort_for(value: Any, levels: tuple[str, ...] | None, refused: set[str]) -> Effort | None:
    """The nearest level that is left, or None to say nothing about thinking.

    `levels` is None for an unknown model, which is tried with the levels that most models take.
    """
    asked = _asked(value)
    if asked.level not in LEVELS:  # a vendor's own word
        return asked
    if levels is None:
        levels = (asked.level, "low", "high") if asked.wanted else ("none", "low")
    usable = [
        level
        for level in LEVELS
        if level in levels and level not in refused and not (asked.wanted and level == "none")
    ]
    if asked.level in usable:
        return asked
    if not usable:
        return None
    higher = [level for level in usable if LEVELS.index(level) > LEVELS.index(asked.level)]
    level = higher[0] if higher else usable[-1]
    return Effort(level, _budget(level), asked.wanted)


def _asked(value: Any) -> Effort:
    if isinstance(value, bool):
        value = "medium" if value else "none"
    if isinstance(value, str) and value.strip().isdecimal():  # as a variable or a flag gives it
        value = int(value)
    if isinstance(value, str):
        level = value.strip().lower()
        level = _OTHER_WORDS.get(level, level)
        return Effort(level, _budget(level), level != "none")
    if not isinstance(value, int) or value < 0:
        raise UsageError('The option thinking is true, false, "low", "medium", "high" or a number.')
    fitting = (level for level in ("none", "low", "medium") if value <= _BUDGETS[level])
    return Effort(next(fitting, "high"), value, value > 0)


def _budget(level: str) -> int:
    return _BUDGETS.get(level, _BUDGETS["high"])
