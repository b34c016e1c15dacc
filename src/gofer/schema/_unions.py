"""Chooses the member of a union that fits a value best."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from gofer.errors import InvalidValue
from gofer.schema._checker import Checker
from gofer.schema._repair import Place

Member = tuple[Checker, Callable[[Any], Any] | None]


def build_best(members: Sequence[Member], value: Any) -> Any:
    """Build the member that keeps most of the value's keys. Of equals, the first one wins."""
    lost = [_lost_keys(value, checker.root) for checker, _ in members]
    fits = [checker.accepts(value) for checker, _ in members]
    # A member that fits as it is sets the bar: none may drop more, even if that one's checks fail.
    most = min((count for count, fit in zip(lost, fits, strict=True) if fit), default=0)
    problem = None
    for index in sorted(range(len(members)), key=lambda index: (lost[index], not fits[index])):
        checker, build = members[index]
        if lost[index] > most:
            break
        try:
            data = checker.valid(value)
            return build(data) if build else data
        except (ValueError, msgspec.ValidationError) as error:
            if fits[index] and problem is None:
                problem = str(error)
    raise InvalidValue(problem or "it fits none of the choices.")


def _lost_keys(value: Any, place: Place) -> int:
    """How many keys, at any depth, belong to no field. pydantic and msgspec drop such keys."""
    if not place.parts:
        return 0
    if isinstance(value, list):
        inner = ((index, item) for index, item in enumerate(value) if isinstance(item, dict | list))
        return sum(_lost_keys(item, place.child(index)) for index, item in inner)
    if not isinstance(value, dict):
        return 0
    objects = [part for part in place.parts if part.get("type") == "object"]
    is_open = any("properties" not in part or part.get("additionalProperties") for part in objects)
    lost = len(value.keys() - place.properties) if objects and not is_open else 0
    return lost + sum(_lost_keys(item, place.child(key)) for key, item in value.items())
