"""Checks of what users pass in, so that a slip is named where it is made."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from gofer._util.hints import did_you_mean
from gofer.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])


def expect(value: object, kinds: Any, name: str, wanted: str) -> None:
    if not isinstance(value, kinds):
        raise UsageError(f"{name} must be {wanted}, not {value!r:.80}.")


def seconds(value: object, name: str) -> None:
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise UsageError(f"{name} must be a number of seconds above 0, not {value!r:.80}.")


def names_its_keywords(owner: str, hints: Mapping[str, str] = {}) -> Callable[[F], F]:
    """Answer an unknown keyword with the nearest known one, or with its hint."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except TypeError:
                known = inspect.signature(function).parameters.keys() - {"self"}
                if unknown := kwargs.keys() - known:
                    key = min(unknown)
                    hint = hints.get(key) or did_you_mean(key, known)
                    raise UsageError(f'{owner} has no "{key}". {hint}') from None
                raise

        return cast(F, checked)

    return decorate
