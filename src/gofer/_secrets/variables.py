"""Finds the secrets in the environment and in the project's `.env`."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from time import monotonic

from gofer._secrets.guess import holds_secret, looks_secret, passwords_in
from gofer._secrets.known import Known

_PAUSE = 0.001  # seconds between full readings, for each variable that there is


class Variables:
    """Keeps `known` up with the variables, at a cost that every call of `mask` can bear.

    A new variable, or a new value of one that may hold a secret, is noticed at once. Any other
    change is noticed within a millisecond for each variable that there is.
    """

    def __init__(self, known: Known) -> None:
        self._known = known
        self._dotenv: Mapping[str, str] = {}
        self._secret: Sequence[str] = ()
        self._not_secret: Sequence[str] = ()
        self._environment: dict[str, str] | None = None
        self._watched: list[tuple[str, str]] = []
        self._count, self._until = 0, 0.0

    def configure(
        self, dotenv: Mapping[str, str], secret: Sequence[str], not_secret: Sequence[str]
    ) -> None:
        """Take the project's variables, and the names or patterns that overrule the guess."""
        self._dotenv, self._secret, self._not_secret = dotenv, secret, not_secret
        self._environment, self._until = None, 0.0

    def check(self) -> None:
        """Learn what has changed."""
        environ = os.environ
        if monotonic() < self._until and len(environ) == self._count:
            for name, value in self._watched:
                if environ.get(name) != value:
                    break
            else:
                return
        # Not `dict(environ)`, which fails if another thread removes a variable meanwhile.
        found = {name: environ.get(name, "") for name in environ}
        if found != self._environment:
            self._learn(found)
        self._environment, self._count = found, len(found)
        self._until = monotonic() + _PAUSE * len(found)

    def _learn(self, environment: dict[str, str]) -> None:
        secrets: set[str] = set()
        ordinary: set[str] = set()
        for name, value in (*environment.items(), *self._dotenv.items()):
            value = value.strip()
            if _is_listed(name, self._not_secret):
                ordinary.update([value, *passwords_in(value)])
                continue
            secrets.update(passwords_in(value))
            if _is_listed(name, self._secret) or holds_secret(name, value):
                secrets.add(value)
        self._known.exempt(ordinary - secrets)
        for secret in secrets:
            self._known.add(secret, lasting=True)
        self._watched = [
            (name, value)
            for name, value in environment.items()
            if looks_secret(name) or _is_listed(name, self._secret) or any(passwords_in(value))
        ]


def _is_listed(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern.strip().upper()) for pattern in patterns)
