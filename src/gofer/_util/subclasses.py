"""Keeps users' subclasses working when a base class gains a member whose name they already use."""

import inspect
import logging
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class replaceable_property(Generic[T]):
    """A read-only `property`, except that an attribute of that name may be set in its place."""

    def __init__(self, getter: Callable[[Any], T]) -> None:
        self._getter = getter
        self.__doc__ = getter.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        return self if instance is None else self._getter(instance)  # type: ignore[return-value]


def is_unrelated(kind: type, base: type, name: str, telling: str) -> bool:
    """Whether `kind` uses the name of a method of `base` for something else. If so, it warns.

    An override has as many arguments as the original, and the one called `telling` in the same
    place, by its name or by its annotation.
    """
    member, original = getattr(kind, name), getattr(base, name)
    if member is original:
        return False
    wanted = [*inspect.signature(original).parameters]
    try:
        signature = inspect.signature(member)
        given = signature.bind(*wanted).arguments
    except (TypeError, ValueError):
        given = {}
    for key, value in given.items():
        hint = str(signature.parameters[key].annotation)
        is_named = key.lstrip("_") in (telling, "ctx", "") or telling.title() in hint
        if (value == telling and is_named) or (isinstance(value, tuple) and telling in value):
            return False
    logging.getLogger("gofer").warning(
        "gofer does not call %s.%s, which is not defined as %s(%s). If it is yours, rename it.",
        *(kind.__name__, name, name, ", ".join(wanted)),
    )
    return True
