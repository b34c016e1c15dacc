"""Walks the sources: first for the acting user's own secret, then for the process's."""

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from time import monotonic
from typing import Any, NamedTuple

from msgspec import Struct

from gofer._config import settings
from gofer._secrets import remember
from gofer._secrets.current_user import Acting, acting
from gofer._util import threads
from gofer._util.hints import did_you_mean
from gofer.credentials._config import ORDER, checked_name, config, plain_name
from gofer.credentials._vaults import (
    OAuthGrant,
    SecretsFile,
    StoreVault,
    Vault,
    kept_by_users,
    last_kept_by_users,
    owners_file,
)
from gofer.errors import GoferError, UsageError

_FRESH = 0.05  # seconds until another process's change to the file, or a new home, is noticed


class Source(NamedTuple):
    lookup: Callable[..., Any]
    per_user: frozenset[str]


class Found(NamedTuple):
    source: str
    secret: str | OAuthGrant
    vault: Vault | None = None
    users_own: bool = False


class _Plan(Struct):
    """What can be known of a credential without waiting."""

    name: str
    order: Sequence[str]
    until: float
    stamp: object = None
    unknown: str = ""  # a name in the order that is no source
    shared: bool = False
    per_user: bool = False  # declared so; a store may make it so too
    ask: list[str] = []  # the added sources that come before `found`
    found: Found | None = None

    def withheld(self, kept: bool) -> bool:
        """Whether a user who has none must do without the process's secret."""
        return (self.per_user or kept) and not self.shared


_sources: dict[str, Source] = {}
_plans: dict[str, _Plan] = {}
_brought: ContextVar[tuple[Acting | None, list[str]]] = ContextVar("gofer_brought")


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
    _plans.clear()


def remove_source(name: str = "resolver") -> None:
    """Take a function that `add_source` put in the chain out of it again, if there is one."""
    _sources.pop(name.lower(), None)
    _plans.clear()


async def meet_user() -> None:
    """As a run begins, learn what `find_local` must withhold and cannot wait to ask."""
    if who := _user():
        kept, plans = await kept_by_users(who.store), map(_plan, config().shared)
        _brought.set((who, [p.name for p in plans if await _own(p, who, p.name in kept)]))


def find_local(name: str) -> str | None:
    """The process's own secret, without waiting; none where the acting user's should be used.

    It never gives a user's secret, since its callers pass it on to things that users share.
    """
    plan = _plan(name)
    if who := _user():
        met, brought = _brought.get((None, []))
        if plan.withheld(plan.name in last_kept_by_users(who.store)) or (
            met is who and plan.name in brought
        ):
            return None
    secret = plan.found.secret if plan.found else None
    if isinstance(secret, OAuthGrant):
        return None if secret.expired else secret.access_token
    return secret


def withheld(name: str) -> bool:
    """Whether the acting user must bring their own, and may not fall back on the process's."""
    plan, who = _plan(name), _user()
    return who is not None and plan.withheld(plan.name in last_kept_by_users(who.store))


async def find(name: str) -> str | None:
    """Look everywhere, for the user on whose behalf the current run acts."""
    plan, who = _plan(name), acting.get()
    if plan.unknown:
        hint = did_you_mean(plan.unknown, {*ORDER, *_sources})
        raise UsageError(f'[credentials]: unknown source "{plan.unknown}" in order. {hint}')
    found = await _locate(plan) if plan.ask or (who and who.user is not None) else plan.found
    if found is None:
        return None
    secret = found.secret
    if not isinstance(secret, str):
        from gofer.credentials._oauth_tokens import fresh_token

        assert found.vault
        secret = await fresh_token(found.vault, plan.name, secret, look_up)
    remember(secret, lasting=False, shared=not found.users_own)
    return secret


async def look_up(name: str, required: bool) -> str | None:
    return await (require(name) if required else find(name))


async def require(name: str) -> str:
    """`find`, or an error that lists the places tried."""
    if secret := await find(name):
        return secret
    plan, who = _plan(name), _user()
    name = plan.name
    if who and plan.withheld(name in last_kept_by_users(who.store)):
        tried = [s for s in plan.order if s in ("database", "oauth") or _serves_users(s, name)]
        fix = "" if name in config().per_user else ', or list it in "shared" under [credentials]'
        raise UsageError(
            f'No {name} for the user "{who.user}". Tried: {", ".join(tried)}. Each user has their '
            f"own {name}, so the process's is not used. Save one for this user{fix}."
        )
    places = {"environment": f"the variable {name.upper()}, .env", "file": owners_file().path}
    tried = [
        places.get(source, source)
        for source in plan.order
        if source in (*plan.ask, *places, "oauth") or (who and source == "database")
    ]
    raise UsageError(
        f"No {name}. Set {name.upper()} or run: gofer auth login {name}\nTried: {', '.join(tried)}."
    )


async def locate(name: str) -> Found | None:
    """Where a secret lies. Nothing is refreshed, and a source that is not added is passed over."""
    return await _locate(_plan(name))


def place_of(name: str, found: Found) -> str:
    in_dotenv = found.source == "environment" and not os.environ.get(name.upper(), "").strip()
    return ".env" if in_dotenv else found.source


async def _locate(plan: _Plan) -> Found | None:
    if who := _user():
        kept = plan.name in await kept_by_users(who.store)
        if (kept or plan.per_user) and (found := await _own(plan, who, kept)):
            return found._replace(users_own=True)
        if plan.withheld(kept):
            return None
    for source in plan.ask:
        if found := await _ask(source, plan.name):
            return found
    return plan.found


async def _own(plan: _Plan, who: Acting, kept: bool) -> Found | None:
    assert who.user is not None
    name, vault = plan.name, StoreVault(who.user, who.store)
    # The list of what users keep may be a moment old, and a user who has just logged in waits.
    entry = await vault.get(name) if kept or name in config().per_user else None
    for source in plan.order:
        if source == "database" and isinstance(entry, str):
            return Found(source, entry)
        if source == "oauth" and isinstance(entry, OAuthGrant):
            return Found(source, entry, vault)
        if _serves_users(source, name) and (found := await _ask(source, name, who.user)):
            return found
    return None


def _plan(name: str) -> _Plan:
    """Every model request asks, so system calls are spared for a moment while nothing changes."""
    plan = _plans.get(name)
    if plan is None or plan.until < monotonic() or plan.stamp != _stamp(plan):
        if len(_plans) > 1000:
            _plans.clear()
        plan = _plans[name] = _new_plan(plain_name(name))
    return plan


def _stamp(plan: _Plan) -> object:
    in_force = settings._seen, settings._configured
    return os.environ.get(plan.name.upper()), in_force, SecretsFile.writes


def _new_plan(name: str) -> _Plan:
    settings = config()
    order = (*ORDER[:2], *_sources, *ORDER[3:]) if settings.order is None else settings.order
    plan = _Plan(name, order, monotonic() + _FRESH)
    plan.stamp = _stamp(plan)
    plan.unknown = next((s for s in order if s not in ORDER and s not in _sources), "")
    plan.shared = name in settings.shared
    plan.per_user = name in settings.per_user or any(_serves_users(s, name) for s in _sources)
    for source in order:
        if source in _sources and not _sources[source].per_user:
            plan.ask.append(source)
        elif found := _at_hand(source, name):
            plan.found = found
            break
    return plan


def _at_hand(source: str, name: str) -> Found | None:
    if source == "environment" and (value := settings.variable(name.upper())):
        remember(value)
        return Found(source, value)
    if source in ("file", "oauth"):
        entry = (file := owners_file()).entries().get(name)
        if entry and isinstance(entry, str | OAuthGrant):
            if isinstance(entry, str) == (source == "file"):
                return Found(source, entry, file)
    return None


async def _ask(source: str, name: str, *user: str) -> Found | None:
    """A source that fails stops the search: going on could end at someone else's secret."""
    try:
        value = await threads.call(_sources[source].lookup, name, *user)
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
