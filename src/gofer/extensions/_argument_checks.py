"""Checks of the values that users give to extensions."""

import math
from typing import Any

from gofer import Model
from gofer.errors import UsageError


def positive(value: Any, name: str, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= most:
        bound = "" if most == math.inf else f" and at most {most:g}"
        raise UsageError(f"{name} must be a number above 0{bound}, not {value!r}.")


def model_or_name(value: Any, name: str) -> None:
    if not isinstance(value, str | Model):
        raise UsageError(f"{name} must be a model's name or a Model, not {value!r}.")
