"""Walks the sources: first for the acting user's own secret, then for the process's."""

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gofer import _threads
from gofer._core.acting import Acting, acting
from gofer._hints import did_you_mean
from gofer._secrets import remember
from gofer._settings import variable
from gofer.credentials._config import ORDER, checked_name, config
from gofer.credentials._vaults import (
    Grant,
    Records,
    Vault,
    owners_file,
    users_keep,
    users_known_to_keep,
)
from gofer.errors import GoferError, UsageError


class Source(NamedTuple):
    lookup: Callable[..., Any]
    per_user: frozenset[str]


class Found(NamedTuple):
    source: str
    secret: str | Grant
    vault: Vault | None = None


_sources: dict[str, Source] = {}


def add_source(
    lookup: Callable[..., str | Awaitable[str | None] | None],
    *,
    name: str = "resolver",
    per_user: Iterable[str] = (),
) -> None:
    """Put a function, sync or async, in the chain, in place of any other of that name.

    `lookup(name)` gives the process's secrets. With `per_user`, it is `lookup(name, user)`, is
    asked for those credentials only, and a user for whom it has none gets nobody else's.
    """
    names = frozenset(map(checked_name, [per_user] if isinstance(per_user, str) else per_user))
    if name != "resolver" and name in ORDER:
        raise UsageError(f'"{name}" is a built-in source. Choose another name.')
    try:
        inspect.signature(lookup).bind(*(("name", "user") if names else ("name",)))
    except TypeError:
        raise UsageError(
            'A source is lookup(name), or lookup(name, user) with per_user=["github_token"].'
        ) from None
    _sources[name.lower()] = Source(lookup, names)


def remove_source(name: str = "resolver") -> None:
    _sources.pop(name.lower(), None)


def find_local(name: str) -> str | None:
    """The process's own secret, from the places that need no waiting."""
    name = name.lower()
    if (who := _user()) and _withheld(name, users_known_to_keep(name, who.store)):
        return None
    order = config().order
    for found in _places(name, ORDER if order is None else order):
        if isinstance(found, Found):
            secret = found.secret
            if isinstance(secret, Grant):
                if secret.expired:
                    continue
                secret = secret.access_token
            remember(secret)
            return secret
    return None


async def find(name: str) -> str | None:
    """Look everywhere, for the user on whose behalf the current run acts."""
    name = name.lower()
    if (found := await locate(name)) is None:
        return None
    secret = found.secret
    if isinstance(secret, Grant):
        from gofer.credentials._oauth import fresh_token

        assert found.vault
        secret = await fresh_token(found.vault, name, secret)
    remember(secret)
    return secret


async def require(name: str) -> str:
    """`find`, or an error that lists the places tried."""
    if secret := await find(name):
        return secret
    name, who = name.lower(), _user()
    if who and _withheld(name, await users_keep(name, who.store)):
        tried = [s for s in _order() if s in ("database", "oauth") or _serves_users(s, name)]
        fix = "" if name in config().per_user else ', or list it in "shared" under [credentials]'
        raise UsageError(
            f'No {name} for the user "{who.user}". Tried: {", ".join(tried)}. Each user has their '
            f"own {name}, so the process's is not used. Save one for this user{fix}."
        )
    places = {"environment": f"the variable {name.upper()}, .env", "file": owners_file().path}
    tried = [
        places.get(source, source)
        for source in _order()
        if source in _sources or source in (*places, "oauth") or (who and source == "database")
    ]
    raise UsageError(
        f"No {name}. Set {name.upper()} or run: gofer auth login {name}\nTried: {', '.join(tried)}."
    )


async def locate(name: str) -> Found | None:
    """Where a secret lies. Nothing is refreshed."""
    order = _order()
    if who := _user():
        kept = await users_keep(name, who.store)
        if (kept or _sources) and (found := await _own(name, who, order, kept)):
            return found
        if _withheld(name, kept):
            return None
    for place in _places(name, order):
        if found := place if isinstance(place, Found) else await _ask(place, name):
            return found
    return None


def place_of(name: str, found: Found) -> str:
    in_dotenv = found.source == "environment" and not os.environ.get(name.upper(), "").strip()
    return ".env" if in_dotenv else found.source


async def _own(name: str, who: Acting, order: Sequence[str], kept: bool) -> Found | None:
    assert who.user is not None
    vault = Records(who.user, who.store)
    entry = await vault.get(name) if kept else None
    for source in order:
        if source == "database" and isinstance(entry, str):
            return Found(source, entry)
        if source == "oauth" and isinstance(entry, Grant):
            return Found(source, entry, vault)
        if _serves_users(source, name) and (found := await _ask(source, name, who.user)):
            return found
    return None


def _places(name: str, order: Sequence[str]) -> Iterator[Found | str]:
    """In order: what the process has at hand, and the names of the added sources to ask."""
    file, entry = None, None
    for source in order:
        if source == "environment":
            if value := variable(name.upper()):
                yield Found(source, value)
        elif source in ("file", "oauth"):
            if file is None:
                file = owners_file()
                entry = file.entries().get(name)
            if entry and isinstance(entry, str | Grant):
                if isinstance(entry, str) == (source == "file"):
                    yield Found(source, entry, file)
        elif source in _sources and not _sources[source].per_user:
            yield source


async def _ask(source: str, name: str, *user: str) -> Found | None:
    """A source that fails stops the search: going on could end at someone else's secret."""
    try:
        value = await _threads.call(_sources[source].lookup, name, *user)
    except GoferError:
        raise
    except Exception as error:
        raise GoferError(f'The source "{source}" failed on {name}: {error!r}') from error
    if not isinstance(value, str | None):
        raise UsageError(f'The source "{source}" must give text or None for {name}.')
    return Found(source, value.strip()) if value and value.strip() else None


def _user() -> Acting | None:
    who = acting.get()
    return who if who and who.user is not None else None


def _serves_users(source: str, name: str) -> bool:
    return source in _sources and name in _sources[source].per_user


def _withheld(name: str, kept_by_users: bool) -> bool:
    """Whether a user who has none must do without the process's secret."""
    settings = config()
    if name in settings.shared:
        return False
    declared = name in settings.per_user or any(name in s.per_user for s in _sources.values())
    return declared or kept_by_users


def _order() -> Sequence[str]:
    if (order := config().order) is None:
        return (*ORDER[:2], *_sources, *ORDER[3:]) if _sources else ORDER
    for source in order:
        if source not in ORDER and source not in _sources:
            hint = did_you_mean(source, {*ORDER, *_sources})
            raise UsageError(f'[credentials]: unknown source "{source}" in order. {hint}')
    return order
