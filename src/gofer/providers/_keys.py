"""Finds a provider's key: the one given, else under any name that its vendor's tools read."""

import os
import re
from collections.abc import Awaitable, Callable

from msgspec import Struct

from gofer import credentials
from gofer._secrets import remember
from gofer._util import threads
from gofer.credentials._chain import withheld
from gofer.errors import GoferError, UsageError
from gofer.providers._vendors import OTHER_CREDENTIALS, Vendor, credential_of

ApiKey = str | Callable[[], str | Awaitable[str]]
_PLACEHOLDER = (
    r"(?i)^(sk-(ant-|proj-|or-)?)?(your|my|insert|paste|enter|add|put|replace|change)[-_ ]?"
    r"([a-z]+[-_ ])*(api[-_ ]?)?(key|token|me|this)([-_ ][a-z]+)*$|[-_ ]here$|<.*>$|^\$\{?\w+\}?$"
    r"|(\.\.\.|…|x{4}|\*{3})$|^(sk-|x+|todo|none|null|placeholder|(api[-_])?key)$"
)
_LONGEST_PLACEHOLDER = 120


class Key(Struct, frozen=True):
    value: str
    name: str  # the credential that held it; "" if the caller gave it


def is_placeholder(key: str) -> bool:
    """Whether this is what an .env.example holds in place of a key."""
    return len(key) <= _LONGEST_PLACEHOLDER and re.search(_PLACEHOLDER, key) is not None


def names_of(provider: str, vendor: Vendor) -> tuple[str, ...]:
    """The credentials that may hold the key, the usual one first."""
    name = credential_of(provider, vendor)
    return name, *OTHER_CREDENTIALS.get(name, ())


def has_local_key(provider: str, vendor: Vendor) -> bool:
    """Whether the process has a real key, as far as can be told without waiting."""
    names = names_of(provider, vendor)
    found = map(credentials.find_local, names[:1] if withheld(names[0]) else names)
    return any(key and not is_placeholder(key) for key in found)


async def find_key(names: tuple[str, ...]) -> Key | None:
    """The first real key, else a placeholder, which a server of the user's own may accept."""
    placeholder = None
    for name in names:
        if value := await credentials.find(name):
            if len(names) == 1 or not is_placeholder(value):
                return Key(value, name)
            placeholder = placeholder or Key(value, name)
        elif withheld(name):  # this user must bring their own, under whatever name ours is kept
            break
    return placeholder


async def given_key(given: ApiKey) -> Key:
    if isinstance(given, str):
        return Key(given, "")
    try:
        value = await threads.call(given)
    except GoferError:
        raise
    except Exception as error:
        raise UsageError(f"The function given as api_key failed: {error!r}") from error
    if not isinstance(value, str) or not value.strip():
        raise UsageError("The function given as api_key must return the key, as text.")
    remember(value := value.strip(), False)
    return Key(value, "")


def environment(prefix: str) -> tuple[tuple[str, str], ...]:
    """The variables that steer a cloud's library, by which its credentials can be cached."""
    return tuple([(name, os.environ[name]) for name in os.environ if name.startswith(prefix)])
