"""Listings beyond one query: by `meta`, and of every session that fits a filter."""

import contextlib
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from gofer.errors import StoreError, UsageError
from gofer.events import SessionStarted

if TYPE_CHECKING:
    from gofer._core.store import SessionInfo, Store

Page = Callable[[int, int], Awaitable[list["SessionInfo"]]]  # takes a limit and an offset
Sessions = Callable[..., Awaitable[list["SessionInfo"]]]
_PAGE = 1000
_REMEMBERED = 10_000


def check_meta(meta: Mapping[str, Any] | None) -> None:
    """Refuse a filter that is no mapping of names."""
    if meta is not None and not (isinstance(meta, Mapping) and all(type(k) is str for k in meta)):
        raise UsageError(f'meta must be a dict such as {{"tenant": "acme"}}, not {meta!r}.')


def has_meta(info: "SessionInfo", meta: Mapping[str, Any] | None) -> bool:
    """Whether a session has each of these values. Text also matches a number or a boolean."""

    def matches(found: Any, wanted: Any) -> bool:
        if isinstance(wanted, str) and isinstance(found, int | float):
            return json.dumps(found) == wanted  # a command line and a URL have only text
        return bool(found == wanted)

    return not meta or all(k in info.meta and matches(info.meta[k], v) for k, v in meta.items())


async def with_meta(
    page: Page, meta: Mapping[str, Any] | None, limit: int, offset: int
) -> list["SessionInfo"]:
    """A listing that is filtered by `meta`, from the pages of one that is not, or only roughly."""
    check_meta(meta)
    if not meta:
        return await page(limit, offset)
    found: dict[str, SessionInfo] = {}  # a session that moves between two pages counts once
    seen, size = 0, min(offset + limit, _PAGE)
    while len(found) < offset + limit:
        infos = await page(size, seen)
        found |= {info.id: info for info in infos if has_meta(info, meta)}
        if len(infos) < size:
            break
        seen, size = seen + size, min(4 * size, _PAGE)
    return list(found.values())[offset : offset + limit]


async def every_session(store: "Store", since: float = 0.0, **filters: Any) -> list["SessionInfo"]:
    """All the sessions that fit the filters of `Store.sessions` and were updated `since`."""
    meta = filters.pop("meta", None)
    check_meta(meta)
    found: dict[str, SessionInfo] = {}
    offset = 0
    while page := await store.sessions(**filters, limit=_PAGE, offset=offset):
        found |= {info.id: info for info in page}
        offset += len(page)
        if page[-1].updated < since:
            break
    if offset > _PAGE:  # one that was updated meanwhile has moved to the front
        found |= {info.id: info for info in await store.sessions(**filters, limit=_PAGE)}
    return [info for info in found.values() if info.updated >= since and has_meta(info, meta)]


def knows_meta(sessions: Sessions, inherited: Sessions) -> bool:
    """Whether a store's `sessions` takes `meta`, or can pass it to a base class that does."""
    parameters = inspect.signature(sessions).parameters
    passes_on = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    has_base = not getattr(inherited, "__isabstractmethod__", False)
    return "meta" in parameters or (passes_on and has_base)


def adding_meta(plain: Sessions) -> Sessions:
    """`sessions` for a store whose own knows no `meta`. It reads each session's log once."""
    openings: dict[tuple[int, str, float], SessionStarted] = {}

    async def fill(store: "Store", info: "SessionInfo") -> None:
        key = id(store), info.id, info.created
        if (opening := openings.get(key)) is None:
            first = next(iter(await store.read(info.id)), None)
            if not isinstance(first, SessionStarted):
                return
            if len(openings) >= _REMEMBERED:
                openings.clear()
            opening = openings[key] = first
        info.meta, info.forked_from = dict(opening.meta), opening.forked_from

    async def sessions(
        self: "Store",
        *,
        meta: Mapping[str, Any] | None = None,
        limit: int = 50,
        offset: int = 0,
        **filters: Any,
    ) -> list["SessionInfo"]:
        async def page(limit: int, offset: int) -> list["SessionInfo"]:
            infos = await plain(self, limit=limit, offset=offset, **filters)
            for info in infos:
                if not info.meta:
                    with contextlib.suppress(StoreError):  # a damaged log must not hide the others
                        await fill(self, info)
            return infos

        return await with_meta(page, meta, limit, offset)

    sessions.__doc__ = plain.__doc__
    return sessions
